package plugbridge.kit;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;

/**
 * Makes a record's component optional. The value is published in the schema and filled in when the
 * caller leaves the component out.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@java.lang.annotation.Target({ElementType.RECORD_COMPONENT, ElementType.FIELD})
public @interface Default {
  /** JSON for a number, boolean, collection or record, and the text itself for anything else. */
  String value();
}
