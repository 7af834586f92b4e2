//! The one HTTP client, for the key set and for spans. It follows no redirect and uses no proxy.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Handle;

use super::security::ring_provider;

/// Calls wait for the key set, so a silent server must not hold them for long.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Far above any key set, and any answer from a collector.
const MAX_BODY_BYTES: usize = 1024 * 1024;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub struct HttpClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// Spans are exported from a thread that has no runtime, where hyper alone would panic.
    runtime: Handle,
}

impl HttpClient {
    pub fn new() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(ring_provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions of TLS")
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            runtime: Handle::current(),
        }
    }

    pub async fn get(&self, url: &Uri) -> Result<Bytes, BoxError> {
        let request = Request::get(url).header(header::USER_AGENT, "plugbridge");
        let response = self.send(request.body(Bytes::new())?).await?;
        if !response.status().is_success() {
            return Err(format!("its address answered {}", response.status()).into());
        }
        Ok(response.into_body())
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let bounded = async { tokio::time::timeout(TIMEOUT, exchange).await };
        self.runtime.spawn(bounded).await??
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for HttpClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        self.send(request).await
    }
}
