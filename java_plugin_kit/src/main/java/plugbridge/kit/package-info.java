/** Write a plugbridge plugin in Java. Start at {@link plugbridge.kit.Plugin}. */
package plugbridge.kit;
