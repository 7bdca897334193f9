// One file, since starting a worker and loading the product cost more than most targets do.
import "./cells.ts";
import "./json.ts";
import "./requests.ts";
import "./sql.ts";
import "./storage.ts";
import "./streams.ts";
