package plugbridge.kit;

/** The severity of a line for the client's log, from the least to the most severe. */
public enum LogLevel {
  /** Detail for finding faults. */
  DEBUG,
  /** The normal course of the work. */
  INFO,
  /** Normal, but worth noticing. */
  NOTICE,
  /** Something may be wrong. */
  WARNING,
  /** Something failed. */
  ERROR,
  /** A component failed. */
  CRITICAL,
  /** Someone must act at once. */
  ALERT,
  /** The system is unusable. */
  EMERGENCY
}
