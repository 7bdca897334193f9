import { z } from "zod";

// zod would try `new Function` as each schema is made, which the page's policy forbids and reports.
z.config({ jitless: true });
