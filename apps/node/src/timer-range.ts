/** The range of a setting that a timer is set to. A timer that is set for longer fires at once. */
export const timerRange = { max: 2 ** 31 - 1 };
