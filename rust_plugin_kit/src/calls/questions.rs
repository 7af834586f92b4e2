//! Questions for the client. A call that lacks an answer ends, and is made again once there is one.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::definitions::{arguments, schemas};
use crate::{Context, Result, ToolError, digest, lock, pb};

/// A question in MCP's own terms, for [`Context::ask`].
#[derive(Clone, Debug, PartialEq)]
pub struct Question(pb::InputRequest);

impl Question {
    /// An MCP method, such as `elicitation/create`, and its params.
    pub fn new(method: impl Into<String>, params: Value) -> Self {
        Self(pb::InputRequest {
            method: method.into(),
            params_json: params.to_string(),
        })
    }

    fn form(message: String, schema: Value) -> Self {
        Self::new(
            "elicitation/create",
            json!({"message": message, "requestedSchema": schema}),
        )
    }

    fn digest(&self) -> String {
        digest(
            json!([self.0.method, self.0.params_json])
                .to_string()
                .as_bytes(),
        )
    }
}

/// What lasts between the rounds of a call, sealed by the bridge. Each key has the digest of its
/// question, so an answer counts only for the exact words that were asked.
#[derive(Default, Serialize, Deserialize)]
struct State {
    asked: BTreeMap<String, String>,
    answered: BTreeMap<String, (String, Value)>,
}

#[derive(Default)]
pub struct Conversation {
    /// All that the client sent in this round, asked for or not.
    responses: HashMap<String, Value>,
    /// The answers to questions that the state shows were asked.
    known: BTreeMap<String, (String, Value)>,
    next: State,
    times_asked: HashMap<String, usize>,
    unanswered: HashMap<String, pb::InputRequest>,
}

impl Conversation {
    pub fn resume(resume: pb::Resume) -> Self {
        // Another version of the plugin may have made the state. Then everything is asked afresh.
        let state: State = serde_json::from_str(&resume.state).unwrap_or_default();
        let mut conversation = Self {
            known: state.answered,
            ..Default::default()
        };
        for (key, json) in resume.responses_json {
            let Ok(answer @ Value::Object(_)) = serde_json::from_str(&json) else {
                continue;
            };
            if let Some(digest) = state.asked.get(&key) {
                conversation
                    .known
                    .insert(key.clone(), (digest.clone(), answer.clone()));
            }
            conversation.responses.insert(key, answer);
        }
        conversation
    }

    pub fn input_required(&self) -> Option<pb::InputRequired> {
        if self.unanswered.is_empty() {
            return None;
        }
        Some(pb::InputRequired {
            requests: self.unanswered.clone(),
            state: json!(self.next).to_string(),
        })
    }

    fn answer(&mut self, key: &str, question: &Question, sealed: bool) -> Option<Value> {
        let digest = question.digest();
        if let Some((asked, answer)) = self.known.get(key)
            && *asked == digest
        {
            self.next
                .answered
                .insert(key.into(), (digest, answer.clone()));
            return Some(answer.clone());
        }
        // A volunteered answer is not stored, or the next round would trust it as sealed.
        if !sealed && let Some(answer) = self.responses.get(key) {
            return Some(answer.clone());
        }
        self.pose(key, question);
        None
    }

    fn pose(&mut self, key: &str, question: &Question) {
        self.next.answered.remove(key);
        self.next.asked.insert(key.into(), question.digest());
        self.unanswered.insert(key.into(), question.0.clone());
    }

    /// The same question asked twice needs two answers, so each time has a key of its own.
    fn next_key(&mut self, question: &Question) -> String {
        let digest = question.digest();
        let times = self.times_asked.entry(digest.clone()).or_default();
        *times += 1;
        format!("{}-{times}", &digest[..12])
    }
}

fn unanswered() -> ToolError {
    ToolError::new("The client has not answered yet.").with_code("input_required")
}

/// Questions. Until the client has answered, each returns an error: pass it on with `?`. The
/// handler then runs again from the top with the answer, so ask before you change anything.
impl Context {
    /// Asks the person to agree.
    pub async fn confirm(&self, message: impl Into<String>) -> Result<bool> {
        let question = Question::form(message.into(), json!({"type": "object", "properties": {}}));
        self.ask_one(question, |answer| Some(answer["action"] == "accept"))
    }

    /// Asks the person to fill in a form; `None` if they decline. A form that does not fit is sent back.
    ///
    /// # Panics
    /// If `T` has a field that a form cannot hold, such as a nested struct.
    pub async fn elicit<T: DeserializeOwned + JsonSchema>(
        &self,
        message: impl Into<String>,
    ) -> Result<Option<T>> {
        let form = schemas::form::<T>();
        self.ask_one(Question::form(message.into(), form.clone()), |answer| {
            if answer["action"] != "accept" {
                return Some(None);
            }
            let content = answer["content"].as_object().cloned().unwrap_or_default();
            if !schemas::is_within_bounds(&form, &content) {
                return None;
            }
            arguments::parse(&Value::from(content).to_string())
                .ok()
                .map(Some)
        })
    }

    /// Asks the client's model, and gives the text of its answer.
    pub async fn sample(&self, prompt: impl Into<String>, max_tokens: u32) -> Result<String> {
        let message = json!({"role": "user", "content": {"type": "text", "text": prompt.into()}});
        let params = json!({"messages": [message], "maxTokens": max_tokens});
        self.ask_one(Question::new("sampling/createMessage", params), |answer| {
            let blocks = match &answer["content"] {
                Value::Array(blocks) => blocks.as_slice(),
                block => std::slice::from_ref(block),
            };
            Some(
                blocks
                    .iter()
                    .filter_map(|block| block["text"].as_str())
                    .collect(),
            )
        })
    }

    /// Asks for the URIs of the folders that the client works in.
    pub async fn roots(&self) -> Result<Vec<String>> {
        self.ask_one(Question::new("roots/list", json!({})), |answer| {
            let roots = answer["roots"].as_array().into_iter().flatten();
            roots
                .map(|root| root["uri"].as_str().map(String::from))
                .collect()
        })
    }

    /// Asks several questions in one round, and gives MCP's result for each under its key.
    pub async fn ask(&self, questions: &[(&str, Question)]) -> Result<Map<String, Value>> {
        self.ask_all(questions, true)
    }

    /// Like [`ask`](Self::ask), but an answer counts even if the client volunteered it, so it proves nothing.
    pub async fn ask_unsealed(&self, questions: &[(&str, Question)]) -> Result<Map<String, Value>> {
        self.ask_all(questions, false)
    }

    fn ask_all(&self, questions: &[(&str, Question)], sealed: bool) -> Result<Map<String, Value>> {
        let mut conversation = lock(&self.call.conversation);
        let mut answers = Map::new();
        let mut complete = true;
        for (key, question) in questions {
            match conversation.answer(key, question, sealed) {
                Some(answer) => _ = answers.insert(key.to_string(), answer),
                None => complete = false,
            }
        }
        complete.then_some(answers).ok_or_else(unanswered)
    }

    /// Asks again if `read` gives None.
    fn ask_one<T>(&self, question: Question, read: impl FnOnce(&Value) -> Option<T>) -> Result<T> {
        let mut conversation = lock(&self.call.conversation);
        let key = conversation.next_key(&question);
        let answer = conversation
            .answer(&key, &question, true)
            .ok_or_else(unanswered)?;
        read(&answer).ok_or_else(|| {
            conversation.pose(&key, &question);
            unanswered()
        })
    }
}
