package plugbridge.kit;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.nimbusds.jwt.JWTClaimsSet;
import io.grpc.ChannelCredentials;
import io.grpc.InsecureServerCredentials;
import io.grpc.Metadata;
import io.grpc.ServerCredentials;
import io.grpc.Status;
import io.grpc.TlsChannelCredentials;
import io.grpc.TlsServerCredentials;
import io.grpc.netty.shaded.io.netty.util.NetUtil;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.URI;
import java.net.URL;
import java.net.UnixDomainSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import plugbridge.v1.Caller;

/** Who may call a plugin: where it listens, its TLS, the launch secret and the bridge's tokens. */
final class Security {
  private static final Pattern HOST_AND_PORT = Pattern.compile("(.+):([1-9]\\d{0,4})");
  private static final int MAX_PORT = 65535;

  final SocketAddress address;

  private final Map<String, String> environment;
  private final byte[] certificate;
  private final byte[] privateKey;
  private final byte[] clientCa;
  private final TokenVerifier verifier;

  /** Throws IllegalArgumentException for PLUGBRIDGE_* variables that it cannot serve with. */
  Security(Map<String, String> environment) {
    this.environment = environment;
    boolean insecure = Set.of("1", "true").contains(setting("INSECURE").toLowerCase(Locale.ROOT));
    address = parseAddress(setting("ADDRESS"));
    certificate = pem("TLS_CERT");
    privateKey = pem("TLS_KEY");
    clientCa = pem("TLS_CLIENT_CA");
    boolean anyTls = certificate != null || privateKey != null || clientCa != null;
    if (anyTls && (certificate == null || privateKey == null)) {
      throw new IllegalArgumentException(
          "TLS needs both PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY.");
    }
    if (anyTls && !new String(privateKey, UTF_8).contains("-----BEGIN PRIVATE KEY-----")) {
      throw new IllegalArgumentException(
          "PLUGBRIDGE_TLS_KEY must be an unencrypted PKCS #8 key. Convert it with: openssl pkey -in"
              + " old.pem -out new.pem");
    }
    verifier = verifier(insecure);
    boolean local =
        !(address instanceof InetSocketAddress inet) || isLoopback(inet.getHostString());
    boolean guarded = anyTls && (clientCa != null || verifier != null);
    if (!local && !guarded && !insecure) {
      throw new IllegalArgumentException(
          "PLUGBRIDGE_ADDRESS is \""
              + setting("ADDRESS")
              + "\", which is not a loopback address, and a plugin believes"
              + " what it is told about its caller. Set PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY,"
              + " with PLUGBRIDGE_TLS_CLIENT_CA or PLUGBRIDGE_JWKS_URL; or PLUGBRIDGE_INSECURE=1 if"
              + " you trust everyone on the network.");
    }
  }

  static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  /** A host's name is left unresolved. */
  static SocketAddress parseAddress(String text) {
    if (text.startsWith("unix:")) {
      return UnixDomainSocketAddress.of(text.replaceFirst("^unix:(//)?", ""));
    }
    Matcher match = HOST_AND_PORT.matcher(text);
    if (!match.matches() || Integer.parseInt(match.group(2)) > MAX_PORT) {
      throw new IllegalArgumentException(
          "PLUGBRIDGE_ADDRESS is \""
              + text
              + "\"; it must be \"unix:/path\" or \"127.0.0.1:PORT\".");
    }
    return InetSocketAddress.createUnresolved(match.group(1), Integer.parseInt(match.group(2)));
  }

  /**
   * Checks what every RPC must carry, and returns the token's claims, or null if none is needed.
   */
  JWTClaimsSet authenticate(Metadata headers) {
    byte[] secret = setting("SECRET").getBytes(UTF_8);
    byte[] offered = header(headers, "plugbridge-secret").getBytes(UTF_8);
    // isEqual takes the same time wherever the two differ.
    if (secret.length > 0 && !MessageDigest.isEqual(offered, secret)) {
      throw Status.UNAUTHENTICATED
          .withDescription("plugbridge-secret is missing or wrong")
          .asRuntimeException();
    }
    if (verifier == null) {
      return null;
    }
    return verifier.claims(header(headers, "authorization").replaceFirst("^Bearer ", ""));
  }

  /** A call's token, if there is one, must name its caller. */
  static void authorize(JWTClaimsSet claims, Caller caller) {
    if (claims == null) {
      return;
    }
    List<String> scopes = List.of(Objects.toString(claims.getClaim("scope"), "").split("\\s+"));
    if (!caller.getTenantId().equals(claims.getClaim("tenant"))
        || !caller.getUserId().equals(claims.getSubject())
        || !scopes.containsAll(caller.getScopesList())) {
      throw Status.PERMISSION_DENIED
          .withDescription("the bridge's token is not for this caller")
          .asRuntimeException();
    }
  }

  ServerCredentials serverCredentials() throws IOException {
    if (certificate == null) {
      return InsecureServerCredentials.create();
    }
    var tls =
        TlsServerCredentials.newBuilder()
            .keyManager(
                new ByteArrayInputStream(certificate), new ByteArrayInputStream(privateKey));
    if (clientCa != null) {
      tls.trustManager(new ByteArrayInputStream(clientCa))
          .clientAuth(TlsServerCredentials.ClientAuth.REQUIRE);
    }
    return tls.build();
  }

  /** For the gateway. The bridge is the peer on both connections, so the same files serve. */
  ChannelCredentials channelCredentials() {
    var tls = TlsChannelCredentials.newBuilder();
    try {
      if (certificate != null) {
        tls.keyManager(new ByteArrayInputStream(certificate), new ByteArrayInputStream(privateKey));
      }
      if (clientCa != null) {
        tls.trustManager(new ByteArrayInputStream(clientCa));
      }
    } catch (IOException e) {
      throw new java.io.UncheckedIOException(e);
    }
    return tls.build();
  }

  private TokenVerifier verifier(boolean insecure) {
    String url = setting("JWKS_URL");
    List<String> settings = List.of(url, setting("ISSUER"), setting("AUDIENCE"));
    if (settings.stream().allMatch(String::isEmpty)) {
      return null;
    }
    if (settings.contains("")) {
      throw new IllegalArgumentException(
          "Checking the bridge's tokens needs PLUGBRIDGE_JWKS_URL, PLUGBRIDGE_ISSUER, and"
              + " PLUGBRIDGE_AUDIENCE, which is this plugin's id in the bridge's configuration.");
    }
    String rule = "PLUGBRIDGE_JWKS_URL must be https://, file://, or http:// on loopback.";
    URL parsed;
    try {
      parsed = new URI(url).toURL();
    } catch (java.net.URISyntaxException | IOException | IllegalArgumentException e) {
      throw new IllegalArgumentException(rule, e);
    }
    String scheme = parsed.getProtocol();
    boolean trustedNetwork = scheme.equals("http") && (insecure || isLoopback(parsed.getHost()));
    if (!scheme.equals("https") && !scheme.equals("file") && !trustedNetwork) {
      throw new IllegalArgumentException(rule);
    }
    return new TokenVerifier(parsed, setting("ISSUER"), setting("AUDIENCE"));
  }

  /** Asks no name server, whose answer could change. */
  private static boolean isLoopback(String host) {
    InetAddress literal = NetUtil.createInetAddressFromIpAddressString(host);
    return host.equals("localhost") || (literal != null && literal.isLoopbackAddress());
  }

  /** Null if the variable is not set. */
  private byte[] pem(String name) {
    if (setting(name).isEmpty()) {
      return null;
    }
    byte[] bytes;
    try {
      bytes = Files.readAllBytes(Path.of(setting(name)));
    } catch (IOException e) {
      // The exception's message is left out: it quotes the setting, which may be a key itself.
      throw new IllegalArgumentException(
          "PLUGBRIDGE_"
              + name
              + " must be the path of a PEM file: "
              + e.getClass().getSimpleName()
              + ".",
          e);
    }
    if (!new String(bytes, UTF_8).contains("-----BEGIN")) {
      throw new IllegalArgumentException("PLUGBRIDGE_" + name + " names a file that is not PEM.");
    }
    return bytes;
  }

  private String setting(String name) {
    return environment.getOrDefault("PLUGBRIDGE_" + name, "");
  }

  private static String header(Metadata headers, String name) {
    return Objects.toString(headers.get(key(name)), "");
  }
}
