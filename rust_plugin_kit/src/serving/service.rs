//! The contract's four RPCs, on top of a Runtime.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_stream::{Stream, StreamExt};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};

use super::security::Security;
use super::telemetry;
use crate::calls::outbox::Gatherer;
use crate::calls::runtime::{Events, Runtime};
use crate::pb::plugin_service_server::{PluginService, PluginServiceServer};
use crate::pb::{self, invoke_stream_response::Event};

/// Under a long deadline, or none, the answer to Cancel is still prompt.
const MAX_CANCEL_WAIT: Duration = Duration::from_millis(250);
/// tonic's own timer answers CANCELLED at the deadline. Ending this much sooner gives the right status.
const DEADLINE_MARGIN: Duration = Duration::from_millis(5);

pub struct Service {
    runtime: Runtime,
    security: Arc<Security>,
}

pub fn new(
    runtime: Runtime,
    security: Arc<Security>,
) -> InterceptedService<PluginServiceServer<Service>, Gate> {
    let limit = runtime.plugin.request_limit();
    let gate = Gate(security.clone());
    let server = PluginServiceServer::new(Service { runtime, security });
    InterceptedService::new(server.max_decoding_message_size(limit), gate)
}

/// Runs on every RPC before its body is read: checks the secret, and starts the clock.
#[derive(Clone)]
pub struct Gate(Arc<Security>);

#[derive(Clone)]
struct Deadline(Instant);

impl Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.check_secret(request.metadata())?;
        // tonic neither shows handlers the deadline nor applies it to a stream that has begun.
        let header = request.metadata().get("grpc-timeout");
        if let Some(left) = header.and_then(|value| parse_timeout(value.to_str().ok()?)) {
            let at = Instant::now() + left.saturating_sub(DEADLINE_MARGIN);
            request.extensions_mut().insert(Deadline(at));
        }
        Ok(request)
    }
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

fn deadline_exceeded() -> Status {
    Status::deadline_exceeded("The call's deadline passed.")
}

/// A call's events as gRPC messages.
pub struct Responses(Events);

impl Stream for Responses {
    type Item = Result<pb::InvokeStreamResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context) -> Poll<Option<Self::Item>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_next(task)) {
            None => None,
            // As a CallError, a passed deadline would read as the tool's own failure.
            Some(Event::Done(done)) if self.0.timed_out(&done) => Some(Err(deadline_exceeded())),
            event => Some(Ok(pb::InvokeStreamResponse { event })),
        })
    }
}

impl Service {
    async fn start(&self, request: Request<pb::InvokeRequest>) -> Result<Responses, Status> {
        let deadline = deadline_of(&request);
        let (metadata, _, request) = request.into_parts();
        let caller = request.caller.clone().unwrap_or_default();
        self.security.check_token(&metadata, Some(&caller)).await?;
        match self
            .runtime
            .start(request, deadline, &telemetry::parent(&metadata))
        {
            Some(events) => Ok(Responses(events)),
            None => Err(Status::unimplemented(
                "The plugin has no such tool, resource or prompt.",
            )),
        }
    }
}

#[tonic::async_trait]
impl PluginService for Service {
    type InvokeStreamStream = Responses;

    async fn describe(
        &self,
        request: Request<pb::DescribeRequest>,
    ) -> Result<Response<pb::DescribeResponse>, Status> {
        self.security.check_token(request.metadata(), None).await?;
        Ok(Response::new(
            self.runtime
                .plugin
                .describe(&request.get_ref().known_revision),
        ))
    }

    async fn invoke(
        &self,
        request: Request<pb::InvokeRequest>,
    ) -> Result<Response<pb::InvokeResponse>, Status> {
        let deadline = deadline_of(&request);
        let response = async {
            let mut responses = self.start(request).await?;
            let mut gatherer = Gatherer::default();
            while let Some(message) = responses.next().await {
                if let Some(response) = message?.event.and_then(|event| gatherer.add(event)) {
                    return Ok(Response::new(response));
                }
            }
            Err(Status::internal("The call ended with no outcome."))
        };
        match deadline {
            // Waiting for the call's own task to notice could lose the race with tonic's timer.
            Some(at) => timeout_at(at, response)
                .await
                .map_err(|_| deadline_exceeded())?,
            None => response.await,
        }
    }

    async fn invoke_stream(
        &self,
        request: Request<pb::InvokeStreamRequest>,
    ) -> Result<Response<Responses>, Status> {
        let request = request.map(|request| request.call.unwrap_or_default());
        self.start(request).await.map(Response::new)
    }

    async fn cancel(
        &self,
        request: Request<pb::CancelRequest>,
    ) -> Result<Response<pb::CancelResponse>, Status> {
        self.security.check_token(request.metadata(), None).await?;
        let mut wait = MAX_CANCEL_WAIT;
        if let Some(at) = deadline_of(&request) {
            // Half of the time left goes to waiting, so that the answer still arrives.
            wait = wait.min(at.saturating_duration_since(Instant::now()) / 2);
        }
        let id = request.into_inner().call_id;
        let still_running = self
            .runtime
            .stop(wait, |call| call.request.call_id == id)
            .await;
        Ok(Response::new(pb::CancelResponse { still_running }))
    }
}
