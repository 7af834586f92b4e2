package plugbridge.kit;

import plugbridge.v1.CallError;

/**
 * The caller's budget is spent. Catch it to return a cached or lesser result, and do not try again.
 * {@link #retryAfter()} says when there will be budget again.
 */
public final class BudgetExceededException extends ToolException {
  static final String CODE = "budget_exceeded";
  private static final long serialVersionUID = 1;

  /** For a test's stand-in model to throw. */
  public BudgetExceededException() {
    super(CODE, "The budget is spent.");
  }

  BudgetExceededException(CallError wire) {
    super(wire);
  }
}
