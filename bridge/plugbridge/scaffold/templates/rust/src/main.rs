//! The plumbing: the address, the secret, deadlines, Cancel and tracing. The tools are in `tools.rs`.

// Handlers return the contract's CallError as it is; boxing it would only clutter them.
#![allow(clippy::result_large_err)]

mod tools;

pub mod pb {
    #![allow(clippy::all)]
    tonic::include_proto!("plugbridge.v1");
}

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::{ffi::OsStrExt, fs::FileTypeExt};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, ready};
use std::time::Duration;
use std::{env, fs, future, process};

use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{self, SpanKind, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, global};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{self as http, Bytes, HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_stream::{Stream, StreamExt, wrappers::UnixListenerStream};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use pb::plugin_service_server::{PluginService, PluginServiceServer};
use pb::{CallError, CallResult, invoke_request::Target, invoke_stream_response::Event};

const MAX_REQUEST_BYTES: u32 = 64 * 1024 * 1024;
/// How far a handler may run ahead of its reader.
const MAX_QUEUED_EVENTS: usize = 8;
/// HTTP/2's default of 20 closes the connection when many new calls are cancelled together.
const MAX_PENDING_RESETS: usize = 4096;
/// tonic answers CANCELLED at a unary deadline, so DEADLINE_EXCEEDED has to come just before.
const DEADLINE_MARGIN: Duration = Duration::from_millis(5);
/// Clients round timeouts up, so an RPC dropped this near to its deadline has timed out.
const DEADLINE_SLACK: Duration = Duration::from_millis(50);
/// How long Cancel and TERM wait for work to stop. With FLUSH_WAIT, under a second.
const STOP_WAIT: Duration = Duration::from_millis(250);
const FLUSH_WAIT: Duration = Duration::from_millis(500);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_BAD_ADDRESS: i32 = 2;

// ---- What handlers use

pub type Outcome = Result<CallResult, CallError>;
type Work = Pin<Box<dyn Future<Output = Outcome> + Send>>;
type Handler = Arc<dyn Fn(Call) -> Work + Send + Sync>;

/// One call, as its handler sees it.
///
/// A handler that is told to stop is dropped at its next await, so it must not block. Move blocking
/// work into `spawn_blocking` with a clone of the call, and have it watch `cancellation`: the call
/// counts as running until every clone is gone.
#[derive(Clone)]
pub struct Call {
    pub caller: pb::Caller,
    /// The variables of a resource's URI template.
    pub variables: HashMap<String, String>,
    /// Fires on Cancel, the deadline, a dropped RPC or TERM, and once the handler has returned.
    pub cancellation: CancellationToken,
    arguments_json: Arc<str>,
    events: mpsc::Sender<Result<Event, Status>>,
    _working: Arc<DropGuard>,
}

impl Call {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        let invalid = |why| CallError::new("invalid_argument", format!("Bad arguments: {why}."));
        // serde would also fill a struct from an array.
        if !self.arguments_json.trim_start().starts_with('{') {
            return Err(invalid("expected a JSON object".into()));
        }
        serde_json::from_str(&self.arguments_json).map_err(|error| invalid(error.to_string()))
    }

    /// Reports how far the work has come. The tool must declare `streaming`.
    pub async fn progress(&self, completed: f64, total: Option<f64>) {
        let progress = pb::Progress {
            completed,
            total,
            ..Default::default()
        };
        self.send(Event::Progress(progress)).await;
    }

    /// Sends a piece of the result. The tool must declare `streaming`.
    pub async fn chunk(&self, text: impl Into<String>) {
        let piece = Some(pb::chunk::Piece::Text(text.into()));
        self.send(Event::Chunk(pb::Chunk { piece })).await;
    }

    /// Waits while the reader is behind.
    async fn send(&self, event: Event) {
        tokio::select! {
            Ok(()) = self.events.send(Ok(event)) => {}
            // Without the yield, a handler that awaits nothing else could never be dropped.
            () = self.cancellation.cancelled() => tokio::task::yield_now().await,
        }
    }
}

impl CallResult {
    pub fn json(value: serde_json::Value) -> Self {
        Self {
            value_json: value.to_string(),
            ..Default::default()
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        let content = pb::Content {
            body: Some(pb::content::Body::Text(text.into())),
            ..Default::default()
        };
        Self {
            content: vec![content],
            ..Default::default()
        }
    }
}

impl CallError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            message: message.into(),
            ..Default::default()
        }
    }
}

#[derive(Default)]
pub struct Plugin {
    catalog: pb::DescribeResponse,
    tools: HashMap<String, Handler>,
    resources: HashMap<String, Handler>,
    running: Arc<Mutex<Vec<Arc<Running>>>>,
}

impl Plugin {
    pub fn new(name: &str, version: &str) -> Self {
        let catalog = pb::DescribeResponse {
            name: name.into(),
            version: version.into(),
            max_request_bytes: MAX_REQUEST_BYTES,
            ..Default::default()
        };
        Self {
            catalog,
            ..Default::default()
        }
    }

    pub fn tool<H, F>(mut self, handler: H, tool: pb::Tool) -> Self
    where
        H: Fn(Call) -> F + Send + Sync + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let handler: Handler = Arc::new(move |call| Box::pin(handler(call)));
        self.tools.insert(tool.name.clone(), handler);
        self.catalog.tools.push(tool);
        self
    }

    pub fn resource<H, F>(mut self, handler: H, resource: pb::Resource) -> Self
    where
        H: Fn(Call) -> F + Send + Sync + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let handler: Handler = Arc::new(move |call| Box::pin(handler(call)));
        self.resources.insert(resource.uri.clone(), handler);
        self.catalog.resources.push(resource);
        self
    }
}

// ---- Running calls

struct Running {
    call_id: String,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Plugin {
    /// Runs a call in tasks of its own, so that its end is recorded even if its RPC is dropped.
    fn start(&self, request: Request<pb::InvokeRequest>) -> Result<Events, Status> {
        let deadline = deadline_of(&request);
        let headers = HeaderExtractor(request.metadata().as_ref());
        let parent = TraceContextPropagator::new().extract(&headers);
        let request = request.into_inner();
        let (kind, handlers, name, arguments, variables) = match request.target {
            Some(Target::Tool(tool)) => {
                let arguments = tool.arguments_json;
                ("tool", &self.tools, tool.name, arguments, HashMap::new())
            }
            Some(Target::Resource(pb::ResourceRead { uri, variables })) => {
                ("resource", &self.resources, uri, "{}".into(), variables)
            }
            _ => return Err(Status::unimplemented("Only tools and resources are here.")),
        };
        let Some(handler) = handlers.get(&name).cloned() else {
            return Err(Status::unimplemented(format!("There is no such {kind}.")));
        };

        let caller = request.caller.unwrap_or_default();
        let correlation_id = caller.correlation_id.clone();
        let span_name = format!("plugin.{}.{kind}.{name}", self.catalog.name);
        let context = start_span(span_name, &parent, &caller);
        let this = Arc::new(Running {
            call_id: request.call_id,
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        let running = self.running.clone();
        running.lock().unwrap().push(this.clone());

        let (events, receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        let idle = CancellationToken::new();
        let call = Call {
            caller,
            variables,
            cancellation: this.stop.child_token(),
            arguments_json: arguments.into(),
            events: events.clone(),
            _working: Arc::new(idle.clone().drop_guard()),
        };
        let work = async move { handler(call.clone()).await };
        let mut work = tokio::spawn(work.with_context(context.clone()));

        tokio::spawn(async move {
            // None means that the deadline has passed.
            let cancelled = || Err(CallError::new("cancelled", "The call was cancelled."));
            let outcome = tokio::select! {
                biased;
                () = expiry(deadline) => None,
                () = events.closed() => {
                    let late = deadline.is_some_and(|at| at <= Instant::now() + DEADLINE_SLACK);
                    (!late).then(cancelled)
                }
                () = this.stop.cancelled() => Some(cancelled()),
                // The panic hook has logged the details, which are not for the model.
                joined = &mut work => Some(joined.unwrap_or_else(|_| {
                    Err(CallError::new("internal", "The plugin failed; see its log."))
                })),
            };
            this.stop.cancel();
            work.abort();

            let failure = match &outcome {
                Some(outcome) => outcome.as_ref().err().map(|error| error.code.clone()),
                None => Some("deadline_exceeded".into()),
            };
            let last = outcome.map(done).ok_or_else(deadline_exceeded);
            // Neither waits for the other: the reader may have stalled, or the work may linger.
            let _ = tokio::join!(events.send(last), async {
                idle.cancelled().await;
                record_end(&context, &name, failure, &correlation_id);
                let mut running = running.lock().unwrap();
                running.retain(|other| !Arc::ptr_eq(other, &this));
                this.ended.cancel();
            });
        });
        Ok(Events(Some(receiver)))
    }

    /// Signals the chosen calls, then says whether they all ended within `wait`.
    async fn stop(&self, wait: Duration, chosen: impl Fn(&Running) -> bool) -> bool {
        let mut calls = self.running.lock().unwrap().clone();
        calls.retain(|call| chosen(call));
        for call in &calls {
            call.stop.cancel();
        }
        let all_ended = async {
            for call in &calls {
                call.ended.cancelled().await;
            }
        };
        timeout(wait, all_ended).await.is_ok()
    }
}

fn done(outcome: Outcome) -> Event {
    use pb::invoke_response::Outcome::{Error, Result};
    Event::Done(pb::InvokeResponse {
        outcome: Some(outcome.map_or_else(Error, Result)),
        ..Default::default()
    })
}

/// A call's events, ending at its outcome. Dropping this stops the call.
pub struct Events(Option<mpsc::Receiver<Result<Event, Status>>>);

impl Stream for Events {
    type Item = Result<pb::InvokeStreamResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<Option<Self::Item>> {
        let Some(receiver) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let next = ready!(receiver.poll_recv(cx));
        if matches!(next, Some(Ok(Event::Done(_)) | Err(_))) {
            self.0 = None;
        }
        let wrap = |event| pb::InvokeStreamResponse { event: Some(event) };
        Poll::Ready(next.map(|event| event.map(wrap)))
    }
}

// ---- The four RPCs

#[tonic::async_trait]
impl PluginService for Plugin {
    type InvokeStreamStream = Events;

    async fn describe(
        &self,
        _request: Request<pb::DescribeRequest>,
    ) -> Result<Response<pb::DescribeResponse>, Status> {
        Ok(Response::new(self.catalog.clone()))
    }

    async fn invoke(
        &self,
        request: Request<pb::InvokeRequest>,
    ) -> Result<Response<pb::InvokeResponse>, Status> {
        let deadline = deadline_of(&request);
        let mut events = self.start(request)?;
        let response = async {
            while let Some(message) = events.next().await {
                if let Some(Event::Done(response)) = message?.event {
                    return Ok(Response::new(response));
                }
            }
            Err(Status::internal("The call ended with no outcome."))
        };
        match deadline {
            // Waiting for the call's own task to notice could lose the race with tonic's timer.
            Some(at) => timeout_at(at, response)
                .await
                .or(Err(deadline_exceeded()))?,
            None => response.await,
        }
    }

    async fn invoke_stream(
        &self,
        request: Request<pb::InvokeStreamRequest>,
    ) -> Result<Response<Events>, Status> {
        let request = request.map(|request| request.call.unwrap_or_default());
        self.start(request).map(Response::new)
    }

    async fn cancel(
        &self,
        request: Request<pb::CancelRequest>,
    ) -> Result<Response<pb::CancelResponse>, Status> {
        // Half of the time left goes to waiting, so that the answer still arrives.
        let wait =
            deadline_of(&request).map_or(STOP_WAIT, |at| STOP_WAIT.min((at - Instant::now()) / 2));
        let call_id = request.into_inner().call_id;
        let still_running = !self.stop(wait, |call| call.call_id == call_id).await;
        Ok(Response::new(pb::CancelResponse { still_running }))
    }
}

// ---- The secret and the deadline

#[derive(Clone)]
struct Deadline(Instant);

/// Runs on every RPC, before its body is read.
fn admit(mut request: Request<()>, secret: &[u8]) -> Result<Request<()>, Status> {
    let metadata = request.metadata();
    let header = |name| metadata.get(name).and_then(|value| value.to_str().ok());
    let given = metadata.get("plugbridge-secret");
    let given = given.map(|value| value.as_bytes()).unwrap_or_default();
    if !secret.is_empty() && !bool::from(given.ct_eq(secret)) {
        return Err(Status::unauthenticated("Wrong or missing secret."));
    }
    // tonic neither shows handlers the deadline nor applies it to a stream that has begun.
    if let Some(left) = header("grpc-timeout").and_then(parse_timeout) {
        let at = Instant::now() + left.saturating_sub(DEADLINE_MARGIN);
        request.extensions_mut().insert(Deadline(at));
    }
    Ok(request)
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(60 * 60),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

fn deadline_of<T>(request: &Request<T>) -> Option<Instant> {
    request.extensions().get().map(|Deadline(at)| *at)
}

async fn expiry(deadline: Option<Instant>) {
    match deadline {
        Some(at) => sleep_until(at).await,
        None => future::pending().await,
    }
}

fn deadline_exceeded() -> Status {
    Status::deadline_exceeded("The deadline passed.")
}

// ---- Tracing and logging

fn start_tracing(service_name: &str) -> Result<Option<SdkTracerProvider>, Box<dyn Error>> {
    let endpoint = env::var("OTEL_EXPORTER_OTLP_ENDPOINT").unwrap_or_default();
    if endpoint.is_empty() {
        return Ok(None);
    }
    if endpoint.starts_with("https:") {
        return Err("this build has no TLS; use an http:// collector".into());
    }
    let client = ExportClient {
        client: HyperClient::with_default_connector(EXPORT_TIMEOUT, None),
        runtime: Handle::current(),
    };
    let exporter = SpanExporter::builder().with_http().with_http_client(client);
    let resource =
        opentelemetry_sdk::Resource::builder().with_service_name(service_name.to_owned());
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.build()?)
        .with_resource(resource.build())
        .build();
    global::set_tracer_provider(provider.clone());
    Ok(Some(provider))
}

/// Lends the runtime to the SDK's export thread, where hyper alone would panic. The SDK's default
/// client, reqwest, needs no such help but adds some thirty crates to the build.
#[derive(Debug)]
struct ExportClient {
    client: HyperClient,
    runtime: Handle,
}

#[tonic::async_trait]
impl HttpClient for ExportClient {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let sending = async move { client.send_bytes(request).await };
        self.runtime.spawn(sending).await?
    }
}

fn start_span(name: String, parent: &Context, caller: &pb::Caller) -> Context {
    let tracer = global::tracer("plugin");
    let span = tracer
        .span_builder(name)
        .with_kind(SpanKind::Server)
        .with_attributes([
            KeyValue::new("tenant.id", caller.tenant_id.clone()),
            KeyValue::new("user.id", caller.user_id.clone()),
            KeyValue::new("llm.session.id", caller.session_id.clone()),
        ])
        .start_with_context(&tracer, parent);
    parent.with_span(span)
}

fn record_end(context: &Context, name: &str, failure: Option<String>, correlation_id: &str) {
    let outcome = failure.as_deref().unwrap_or("ok");
    let id = serde_json::Value::from(correlation_id);
    let line = format!("call ended name={name} outcome={outcome} correlation_id={id}\n");
    // eprintln! would write the line in pieces, and panic if nothing reads the log any more.
    let _ = io::stderr().write_all(line.as_bytes());
    if let Some(code) = failure {
        context.span().set_status(trace::Status::error(code));
    }
    context.span().end();
}

// ---- Starting and stopping

enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

/// Refuses all but loopback, because the secret travels in the clear.
fn parse_address(text: &str) -> Option<Address> {
    if let Some(path) = text.strip_prefix("unix:") {
        let path = path.strip_prefix("//").unwrap_or(path);
        return (!path.is_empty()).then(|| Address::Unix(path.into()));
    }
    let address = match text.strip_prefix("localhost:") {
        Some(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port.parse().ok()?)),
        None => text.parse().ok()?,
    };
    address.ip().is_loopback().then_some(Address::Tcp(address))
}

async fn serve(plugin: Arc<Plugin>, address: Address) -> Result<(), Box<dyn Error>> {
    let secret = env::var_os("PLUGBRIDGE_SECRET").unwrap_or_default();
    let service =
        PluginServiceServer::from_arc(plugin).max_decoding_message_size(MAX_REQUEST_BYTES as usize);
    let service = InterceptedService::new(service, move |rpc| admit(rpc, secret.as_bytes()));
    let server = Server::builder().http2_max_pending_accept_reset_streams(Some(MAX_PENDING_RESETS));
    match address {
        Address::Unix(path) => {
            // An earlier run leaves its socket behind.
            let is_socket = fs::metadata(&path).is_ok_and(|file| file.file_type().is_socket());
            if is_socket && UnixStream::connect(&path).await.is_err() {
                fs::remove_file(&path)?;
            }
            let incoming = UnixListenerStream::new(UnixListener::bind(path)?);
            server.serve_with_incoming(service, incoming).await?;
        }
        Address::Tcp(address) => {
            let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
            server.serve_with_incoming(service, incoming).await?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let text = env::var("PLUGBRIDGE_ADDRESS").unwrap_or_default();
    let Some(address) = parse_address(&text) else {
        eprintln!("Set PLUGBRIDGE_ADDRESS to unix:/path or a loopback host:port, not {text:?}.");
        process::exit(EXIT_BAD_ADDRESS);
    };
    let plugin = Arc::new(tools::plugin());
    let tracing = start_tracing(&plugin.catalog.name).unwrap_or_else(|error| {
        eprintln!("Spans will not be exported: {error}");
        None
    });

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        Err(error) = serve(plugin.clone(), address) => {
            eprintln!("Cannot serve {text}: {error}");
            process::exit(1);
        }
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    plugin.stop(STOP_WAIT, |_| true).await;
    if let Some(Err(error)) = tracing.map(|provider| provider.shutdown_with_timeout(FLUSH_WAIT)) {
        eprintln!("Some spans were not exported: {error}");
    }
    // Returning would wait for any blocking work that ignores its cancellation.
    process::exit(0)
}
