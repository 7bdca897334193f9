// Status 1 says that nothing was applied and nothing will be, so these two outcomes must not have it.

/** A write may have been applied, or may still be. */
export const uncertainStatus = 3;

/** A send was accepted, but its reply did not come. */
export const noReplyStatus = 4;
