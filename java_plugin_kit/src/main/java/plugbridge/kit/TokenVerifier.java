package plugbridge.kit;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.nimbusds.jose.JOSEException;
import com.nimbusds.jose.JWSAlgorithm;
import com.nimbusds.jose.JWSHeader;
import com.nimbusds.jose.KeySourceException;
import com.nimbusds.jose.crypto.ECDSAVerifier;
import com.nimbusds.jose.crypto.RSASSAVerifier;
import com.nimbusds.jose.jwk.Curve;
import com.nimbusds.jose.jwk.ECKey;
import com.nimbusds.jose.jwk.JWK;
import com.nimbusds.jose.jwk.JWKMatcher;
import com.nimbusds.jose.jwk.JWKSelector;
import com.nimbusds.jose.jwk.JWKSet;
import com.nimbusds.jose.jwk.KeyUse;
import com.nimbusds.jose.jwk.OctetKeyPair;
import com.nimbusds.jose.jwk.RSAKey;
import com.nimbusds.jose.jwk.source.JWKSource;
import com.nimbusds.jose.jwk.source.JWKSourceBuilder;
import com.nimbusds.jose.jwk.source.RateLimitReachedException;
import com.nimbusds.jose.proc.SecurityContext;
import com.nimbusds.jwt.JWTClaimsSet;
import com.nimbusds.jwt.SignedJWT;
import com.nimbusds.jwt.proc.BadJWTException;
import com.nimbusds.jwt.proc.DefaultJWTClaimsVerifier;
import com.nimbusds.jwt.proc.ExpiredJWTException;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URL;
import java.net.URLConnection;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.Signature;
import java.security.spec.X509EncodedKeySpec;
import java.text.ParseException;
import java.util.HexFormat;
import java.util.List;
import java.util.Set;

/** Verifies the bridge's JWTs against its published key set. */
final class TokenVerifier {
  // Keys are fetched again after this long, so a withdrawn key stops working within it.
  private static final long REFRESH_MS = 300_000;
  // While the key set cannot be fetched, the old keys serve for this long.
  private static final long STALE_MS = 3_600_000;
  // Tokens with made-up key ids must not turn into as many fetches.
  private static final long MIN_FETCH_INTERVAL_MS = 2_000;
  // A slow key server must not hold calls for long, nor a wrong one fill the memory.
  private static final int FETCH_TIMEOUT_MS = 5_000;
  private static final int MAX_KEY_SET_BYTES = 1024 * 1024;
  // For clocks that disagree.
  private static final int LEEWAY_SECONDS = 10;
  // The DER header that makes an Ed25519 key's 32 bytes a SubjectPublicKeyInfo (RFC 8410).
  private static final String ED25519_HEADER = "302a300506032b6570032100";

  private final JWKSource<SecurityContext> keys;
  private final DefaultJWTClaimsVerifier<SecurityContext> rules;
  private volatile boolean lastFetchFailed;

  TokenVerifier(URL url, String issuer, String audience) {
    keys =
        JWKSourceBuilder.<SecurityContext>create(url, this::fetch)
            .refreshAheadCache(false)
            .cache(REFRESH_MS, FETCH_TIMEOUT_MS)
            .rateLimited(MIN_FETCH_INTERVAL_MS)
            .outageTolerant(STALE_MS)
            .build();
    var exact = new JWTClaimsSet.Builder().issuer(issuer).build();
    rules = new DefaultJWTClaimsVerifier<>(audience, exact, Set.of("exp", "sub"));
    rules.setMaxClockSkew(LEEWAY_SECONDS);
  }

  /** Throws UNAUTHENTICATED, whose text never quotes the token, or UNAVAILABLE. */
  JWTClaimsSet claims(String token) {
    try {
      SignedJWT jwt = SignedJWT.parse(token);
      if (keysNamed(jwt.getHeader().getKeyID()).stream().noneMatch(key -> isSignedBy(jwt, key))) {
        throw refused("the token is not valid");
      }
      JWTClaimsSet claims = jwt.getJWTClaimsSet();
      rules.verify(claims, null);
      if (claims.getExpirationTime() == null) {
        throw refused("the token has no exp claim");
      }
      return claims;
    } catch (ExpiredJWTException e) {
      throw refused("the token has expired");
    } catch (BadJWTException e) {
      throw refused(
          "the token is for another audience or issuer, lacks a claim, or is not valid yet");
    } catch (ParseException e) {
      throw refused("the token is not valid");
    }
  }

  private List<JWK> keysNamed(String id) {
    var matcher = new JWKMatcher.Builder().keyID(id).keyUses(KeyUse.SIGNATURE, null).build();
    boolean unavailable;
    try {
      List<JWK> found = keys.get(new JWKSelector(matcher), null);
      if (!found.isEmpty()) {
        return found;
      }
      unavailable = lastFetchFailed;
    } catch (KeySourceException e) {
      unavailable = lastFetchFailed || !(e instanceof RateLimitReachedException);
    }
    if (unavailable) {
      throw Status.UNAVAILABLE
          .withDescription("the keys that sign tokens cannot be fetched")
          .asRuntimeException();
    }
    throw refused("the token is signed by an unknown key");
  }

  /** Public-key algorithms only: with HMAC, anyone could sign with the published key. */
  private static boolean isSignedBy(SignedJWT jwt, JWK key) {
    try {
      if (key instanceof RSAKey rsa) {
        return jwt.verify(new RSASSAVerifier(rsa));
      }
      if (key instanceof ECKey ec) {
        return jwt.verify(new ECDSAVerifier(ec));
      }
      return key instanceof OctetKeyPair pair && isSignedByEd25519(jwt, pair);
    } catch (JOSEException | GeneralSecurityException e) {
      return false;
    }
  }

  /** Uses the JDK's Ed25519, because Nimbus's verifier needs the whole of Tink. */
  private static boolean isSignedByEd25519(SignedJWT jwt, OctetKeyPair key)
      throws GeneralSecurityException {
    JWSHeader header = jwt.getHeader();
    if (!JWSAlgorithm.EdDSA.equals(header.getAlgorithm())
        || !Curve.Ed25519.equals(key.getCurve())
        || header.getCriticalParams() != null) {
      return false;
    }
    byte[] encoded =
        HexFormat.of().parseHex(ED25519_HEADER + HexFormat.of().formatHex(key.getDecodedX()));
    Signature signature = Signature.getInstance("Ed25519");
    signature.initVerify(
        KeyFactory.getInstance("Ed25519").generatePublic(new X509EncodedKeySpec(encoded)));
    signature.update(jwt.getSigningInput());
    return signature.verify(jwt.getSignature().decode());
  }

  private com.nimbusds.jose.util.Resource fetch(URL url) throws IOException {
    // Plain HTTP is allowed only on a trusted network, which a proxy or a redirect could leave.
    // From HTTPS, the JDK follows a redirect only to HTTPS.
    boolean https = url.getProtocol().equals("https");
    URLConnection connection = https ? url.openConnection() : url.openConnection(Proxy.NO_PROXY);
    if (connection instanceof HttpURLConnection http) {
      http.setInstanceFollowRedirects(https);
    }
    connection.setConnectTimeout(FETCH_TIMEOUT_MS);
    connection.setReadTimeout(FETCH_TIMEOUT_MS);
    connection.setRequestProperty("User-Agent", "plugbridge");
    try (InputStream body = connection.getInputStream()) {
      String json = new String(body.readNBytes(MAX_KEY_SET_BYTES), UTF_8);
      JWKSet.parse(json);
      lastFetchFailed = false;
      return new com.nimbusds.jose.util.Resource(json, null);
    } catch (IOException | ParseException e) {
      lastFetchFailed = true;
      new Logger().warning("cannot fetch the key set", "error", e);
      throw new IOException(e);
    }
  }

  private static StatusRuntimeException refused(String reason) {
    return Status.UNAUTHENTICATED
        .withDescription("the bridge's token is refused: " + reason)
        .asRuntimeException();
  }
}
