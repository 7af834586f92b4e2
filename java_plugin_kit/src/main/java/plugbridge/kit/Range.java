package plugbridge.kit;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;

/** Bounds a numeric component of a record, in its schema and when it is read. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@java.lang.annotation.Target({ElementType.RECORD_COMPONENT, ElementType.FIELD})
public @interface Range {
  /** The least value allowed. */
  long min() default Long.MIN_VALUE;

  /** The greatest value allowed. */
  long max() default Long.MAX_VALUE;
}
