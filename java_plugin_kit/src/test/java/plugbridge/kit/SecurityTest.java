package plugbridge.kit;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.nimbusds.jose.JOSEException;
import com.nimbusds.jose.JWSAlgorithm;
import com.nimbusds.jose.JWSHeader;
import com.nimbusds.jose.crypto.ECDSASigner;
import com.nimbusds.jose.jwk.Curve;
import com.nimbusds.jose.jwk.ECKey;
import com.nimbusds.jose.jwk.JWKSet;
import com.nimbusds.jose.jwk.gen.ECKeyGenerator;
import com.nimbusds.jwt.JWTClaimsSet;
import com.nimbusds.jwt.SignedJWT;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Date;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SecurityTest {
  private static Security at(String address) {
    return new Security(Map.of("PLUGBRIDGE_ADDRESS", address));
  }

  private static Status.Code refusal(Runnable check) {
    return assertThrows(StatusRuntimeException.class, check::run).getStatus().getCode();
  }

  private static String token(ECKey key, String audience) throws JOSEException {
    var claims = new JWTClaimsSet.Builder().issuer("bridge").audience(audience).subject("ada");
    claims.expirationTime(Date.from(Instant.now().plusSeconds(600)));
    var header = new JWSHeader.Builder(JWSAlgorithm.ES256).keyID(key.getKeyID()).build();
    var jwt = new SignedJWT(header, claims.build());
    jwt.sign(new ECDSASigner(key));
    return jwt.serialize();
  }

  @Test
  void onlyALocalAddressNeedsNoProtection() {
    List.of("unix:/tmp/plugin.sock", "localhost:1", "127.0.0.2:1", "[::1]:1")
        .forEach(SecurityTest::at);
    for (String address :
        List.of("0.0.0.0:1", "[::]:1", "127.0.0.1.example:1", "localhost:65536", "")) {
      assertThrows(IllegalArgumentException.class, () -> at(address));
    }
  }

  @Test
  void theSecretMustMatch() {
    var security =
        new Security(Map.of("PLUGBRIDGE_ADDRESS", "localhost:1", "PLUGBRIDGE_SECRET", "s"));
    var headers = new Metadata();
    assertEquals(Status.Code.UNAUTHENTICATED, refusal(() -> security.authenticate(headers)));
    headers.put(Security.key("plugbridge-secret"), "s");
    security.authenticate(headers);
  }

  @Test
  void aTokenNeedsAPublishedKeyAndThisAudience(@TempDir Path folder) throws Exception {
    ECKey key = new ECKeyGenerator(Curve.P_256).keyID("one").generate();
    Path file = Files.writeString(folder.resolve("keys.json"), new JWKSet(key).toString());
    var verifier = new TokenVerifier(file.toUri().toURL(), "bridge", "kit");
    assertEquals("ada", verifier.claims(token(key, "kit")).getSubject());
    String forged = token(new ECKeyGenerator(Curve.P_256).keyID("one").generate(), "kit");
    String unknown = token(new ECKeyGenerator(Curve.P_256).keyID("two").generate(), "kit");
    for (String wrong :
        List.of(token(key, "other"), forged, unknown, unknown, unknown, "", "a.b.c")) {
      assertEquals(Status.Code.UNAUTHENTICATED, refusal(() -> verifier.claims(wrong)));
    }
  }

  @Test
  void keysThatCannotBeFetchedAreNotTheTokensFault(@TempDir Path folder) throws Exception {
    var verifier = new TokenVerifier(folder.resolve("absent").toUri().toURL(), "bridge", "kit");
    String token = token(new ECKeyGenerator(Curve.P_256).generate(), "kit");
    for (int attempt = 0; attempt < 3; attempt++) {
      assertEquals(Status.Code.UNAVAILABLE, refusal(() -> verifier.claims(token)));
    }
  }
}
