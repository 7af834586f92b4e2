//! Calling a model through the bridge, which holds the key and charges the caller.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use tokio_stream::{Stream, StreamExt};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use super::context::Call;
use crate::pb::{self, chat_response::Event, llm_service_client::LlmServiceClient};
use crate::serving::security::TlsFiles;
use crate::{Message, Result, Role, ToolError, lock};

/// There is one channel for each bridge, and bridges come and go. At this many all are dropped;
/// each closes when its last RPC has ended.
const MAX_CHANNELS: usize = 32;

type Events = Pin<Box<dyn Stream<Item = Result<pb::ChatResponse, Status>> + Send>>;

/// Gives a handler the models that the operator grants the plugin.
///
/// An error with the code `budget_exceeded` means that the caller's budget is spent. Return a
/// lesser result then, and do not try again.
#[derive(Clone)]
pub struct LlmGateway(pub(crate) Arc<Call>);

/// What to ask a model. A string converts into a request with one message from the user.
#[derive(Clone, Debug)]
pub struct ChatRequest(pb::ChatRequest);

/// A model's whole answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChatReply {
    /// What the model wrote.
    pub text: String,
    /// The model, under the name by which it was granted.
    pub model: String,
    /// The provider's word, such as `stop` or `length`.
    pub finish_reason: String,
    /// Tokens sent. The caller has been charged for them.
    pub input_tokens: u64,
    /// Tokens written. The caller has been charged for them.
    pub output_tokens: u64,
}

/// A model's answer as it is written. Dropping it ends the request.
pub struct ChatStream {
    events: Events,
    done: Option<pb::ChatDone>,
}

impl ChatRequest {
    /// A conversation for the model to continue.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let turn = |message: Message| {
            let role = match message.role {
                Role::User => "user",
                Role::Assistant => "assistant",
            };
            pb::ChatMessage {
                role: role.into(),
                content: vec![message.content.0],
            }
        };
        Self(pb::ChatRequest {
            messages: messages.into_iter().map(turn).collect(),
            ..Default::default()
        })
    }

    /// Instructions that come before the conversation.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        let content = vec![crate::Content::text(text).0];
        self.0.messages.insert(
            0,
            pb::ChatMessage {
                role: "system".into(),
                content,
            },
        );
        self
    }

    /// One of the granted models, in place of the default.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.0.model = model.into();
        self
    }

    /// The longest answer. The operator's limit is the default, and caps it.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.0.max_output_tokens = Some(tokens);
        self
    }

    /// The sampling temperature, in place of the provider's default.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.0.temperature = Some(temperature);
        self
    }
}

impl From<String> for ChatRequest {
    fn from(text: String) -> Self {
        Self::new([Message::user(text)])
    }
}

impl From<&str> for ChatRequest {
    fn from(text: &str) -> Self {
        Self::new([Message::user(text)])
    }
}

impl LlmGateway {
    /// The model that a request naming none gets; `None` if the plugin is granted no model.
    pub fn default_model(&self) -> Option<&str> {
        Some(&self.0.request.llm.as_ref()?.default_model)
    }

    /// The whole answer.
    pub async fn chat(&self, request: impl Into<ChatRequest>) -> Result<ChatReply> {
        let mut stream = self.stream(request).await?;
        let mut text = String::new();
        while let Some(piece) = stream.next().await? {
            text += &piece;
        }
        let done = stream.done.unwrap_or_default();
        let usage = done.usage.unwrap_or_default();
        Ok(ChatReply {
            text,
            model: done.model,
            finish_reason: done.finish_reason,
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
        })
    }

    /// The answer as it is written. A refusal, such as for a spent budget, may come from its first `next`.
    pub async fn stream(&self, request: impl Into<ChatRequest>) -> Result<ChatStream> {
        let Some(access) = &self.0.request.llm else {
            return Err(ToolError::new("This plugin may not call a model.")
                .with_code("no_gateway")
                .with_suggestion(r#"The operator can grant it one, with llm = { models = ["..."] } in its settings."#));
        };
        let events = self.0.gateways.chat(access, request.into().0).await?;
        Ok(ChatStream { events, done: None })
    }
}

impl ChatStream {
    /// The next piece of text, or `None` when the answer is complete.
    pub async fn next(&mut self) -> Result<Option<String>> {
        while self.done.is_none() {
            let Some(response) = self.events.next().await else {
                return Err(unavailable("The gateway broke off its answer.".into()));
            };
            match response.map_err(failure)?.event {
                Some(Event::Text(text)) => return Ok(Some(text)),
                Some(Event::Done(done)) => self.done = Some(done),
                Some(Event::Error(error)) => return Err(ToolError(Box::new(error))),
                None => {}
            }
        }
        Ok(None)
    }
}

fn unavailable(message: String) -> ToolError {
    ToolError::new(message)
        .with_code("llm_unavailable")
        .with_retryable(true)
}

fn failure(status: Status) -> ToolError {
    let message = format!(
        "The gateway answered {:?}: {}",
        status.code(),
        status.message()
    );
    // tonic gives a broken connection various codes, but always a source.
    if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() {
        return unavailable(message);
    }
    ToolError::new(message).with_code("llm_refused")
}

/// Where requests for a model go.
pub enum Gateways {
    /// To the bridge that made the call. It is the peer that the plugin serves, so the same TLS files apply.
    Bridges {
        tls: TlsFiles,
        channels: Mutex<HashMap<(String, bool), Channel>>,
    },
    /// In a test, every request gets these events.
    Scripted(Vec<Event>),
}

impl Gateways {
    async fn chat(&self, access: &pb::LlmAccess, request: pb::ChatRequest) -> Result<Events> {
        let channel = match self {
            Self::Scripted(events) => {
                let events = tokio_stream::iter(events.clone());
                return Ok(Box::pin(
                    events.map(|event| Ok(pb::ChatResponse { event: Some(event) })),
                ));
            }
            Self::Bridges { tls, channels } => channel(&mut lock(channels), access, tls)?,
        };
        let mut request = Request::new(request);
        request
            .metadata_mut()
            .insert("plugbridge-token", access.token.parse()?);
        let response = LlmServiceClient::new(channel).chat(request).await;
        Ok(Box::pin(response.map_err(failure)?.into_inner()))
    }
}

fn channel(
    channels: &mut HashMap<(String, bool), Channel>,
    access: &pb::LlmAccess,
    tls: &TlsFiles,
) -> Result<Channel> {
    let key = (access.address.clone(), access.tls);
    if let Some(channel) = channels.get(&key) {
        return Ok(channel.clone());
    }
    let endpoint = if access.address.starts_with("unix:") {
        Endpoint::from_shared(access.address.clone())?
    } else if access.tls {
        Endpoint::from_shared(format!("https://{}", access.address))?
            .tls_config(tls.for_client())?
    } else {
        Endpoint::from_shared(format!("http://{}", access.address))?
    };
    if channels.len() >= MAX_CHANNELS {
        channels.clear();
    }
    Ok(channels
        .entry(key)
        .or_insert(endpoint.connect_lazy())
        .clone())
}
