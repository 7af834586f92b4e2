//! Verifies the bridge's JWTs against its published key set.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use tonic::Status;

use super::http_client::{BoxError, HttpClient};
use crate::values::error::with_causes;
use crate::{Logger, lock};

/// Keys are fetched again after this long, so a withdrawn key stops working soon after.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// While the key set cannot be fetched, the old keys serve for this long.
const STALE_AFTER: Duration = Duration::from_secs(3600);
/// Tokens with made-up key ids must not turn into as many fetches.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
/// For clocks that disagree.
const LEEWAY_SECONDS: u64 = 10;

pub enum KeySource {
    File(PathBuf),
    Http(http::Uri),
}

#[derive(Clone, Deserialize)]
pub struct Claims {
    pub sub: String,
    pub tenant: Option<String>,
    #[serde(default)]
    pub scope: String,
    /// jsonwebtoken skips an `nbf` that is not a number. Reading it here refuses such a token.
    #[serde(rename = "nbf")]
    _not_before: Option<f64>,
}

pub struct Verifier {
    source: KeySource,
    issuer: String,
    audience: String,
    cache: Mutex<Cache>,
    /// Held during a fetch, so that many calls share one.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Cache {
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Option<Instant>,
    tried_at: Option<Instant>,
}

fn within(moment: Option<Instant>, age: Duration) -> bool {
    moment.is_some_and(|moment| moment.elapsed() < age)
}

/// The reason is fixed text, and never quotes the token.
fn refused(reason: &str) -> Status {
    Status::unauthenticated(format!("the bridge's token is refused: the token {reason}"))
}

impl Verifier {
    pub fn new(source: KeySource, issuer: String, audience: String) -> Self {
        Self {
            source,
            issuer,
            audience,
            cache: Default::default(),
            fetching: Default::default(),
        }
    }

    pub async fn claims(self: &Arc<Self>, token: &str) -> Result<Claims, Status> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refused("is not valid"))?;
        // With HMAC, anyone could sign with the published key.
        if matches!(
            header.alg,
            Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512
        ) {
            return Err(refused("is not valid"));
        }
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&[&self.audience]);
        rules.validate_nbf = true;
        rules.leeway = LEEWAY_SECONDS;
        for key in self.keys_named(&header.kid).await? {
            match jsonwebtoken::decode(token, &key, &rules).map_err(|error| error.into_kind()) {
                Ok(verified) => return Ok(verified.claims),
                Err(ErrorKind::ExpiredSignature) => return Err(refused("has expired")),
                Err(ErrorKind::InvalidAudience) => return Err(refused("is for another audience")),
                Err(ErrorKind::InvalidIssuer) => return Err(refused("is from another issuer")),
                Err(ErrorKind::MissingRequiredClaim(claim)) => {
                    return Err(refused(&format!("has no {claim} claim")));
                }
                Err(_) => {}
            }
        }
        Err(refused("is not valid"))
    }

    async fn keys_named(self: &Arc<Self>, id: &Option<String>) -> Result<Vec<DecodingKey>, Status> {
        let mut keys = self.cached(id);
        // A fetch has a task of its own, so that a dropped RPC does not abandon it.
        if keys.is_empty() {
            let _ = tokio::spawn(self.clone().refresh()).await;
            keys = self.cached(id);
        } else if !within(lock(&self.cache).fetched_at, REFRESH_AFTER) {
            tokio::spawn(self.clone().refresh());
        }
        if !keys.is_empty() {
            return Ok(keys);
        }
        let cache = lock(&self.cache);
        if cache.tried_at > cache.fetched_at {
            return Err(Status::unavailable(
                "the keys that sign tokens cannot be fetched",
            ));
        }
        Err(refused("is signed by an unknown key"))
    }

    fn cached(&self, id: &Option<String>) -> Vec<DecodingKey> {
        let cache = lock(&self.cache);
        if !within(cache.fetched_at, STALE_AFTER) {
            return Vec::new();
        }
        let named = cache
            .keys
            .iter()
            .filter(|(key_id, _)| id.is_none() || id == key_id);
        named.map(|(_, key)| key.clone()).collect()
    }

    async fn refresh(self: Arc<Self>) {
        let _fetching = self.fetching.lock().await;
        if within(lock(&self.cache).tried_at, MIN_FETCH_INTERVAL) {
            return;
        }
        let fetched = self.fetch().await;
        let mut cache = lock(&self.cache);
        cache.tried_at = Some(Instant::now());
        match fetched {
            Ok(keys) => {
                cache.keys = keys.iter().filter_map(signing_key).collect();
                cache.fetched_at = cache.tried_at;
            }
            Err(error) => Logger::default().warning(
                "cannot fetch the key set",
                &[("error", &with_causes(&*error))],
            ),
        }
    }

    async fn fetch(&self) -> Result<Vec<Value>, BoxError> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }

        let body = match &self.source {
            KeySource::File(path) => tokio::fs::read(path).await?.into(),
            KeySource::Http(url) => HttpClient::new().get(url).await?,
        };
        Ok(serde_json::from_slice::<KeySet>(&body)?.keys)
    }
}

/// A key that is of an unknown kind, or is not a public key for signatures, is skipped.
fn signing_key(value: &Value) -> Option<(Option<String>, DecodingKey)> {
    let jwk = Jwk::deserialize(value).ok()?;
    let for_signing = matches!(
        jwk.common.public_key_use,
        None | Some(PublicKeyUse::Signature)
    );
    if !for_signing || matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)) {
        return None;
    }
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    Some((jwk.common.key_id, key))
}
