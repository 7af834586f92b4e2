//! A call's events on their way out: a bounded queue, and the result that they add up to.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Poll, Waker};

use tokio::sync::Notify;

use crate::pb::invoke_response::Outcome;
use crate::pb::invoke_stream_response::Event;
use crate::pb::{self, chunk::Piece};
use crate::{Content, lock};

/// A sender of chunks pauses once this many events, or bytes, are unsent: enough to keep the
/// connection busy, little enough that a slow reader costs no memory.
const WINDOW_EVENTS: usize = 64;
const WINDOW_BYTES: usize = 256 * 1024;
/// Logging never waits, so log lines may fill this many windows before they are dropped.
const LOG_WINDOWS: usize = 16;

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    /// Each with its size when it was queued.
    events: VecDeque<(Event, usize)>,
    bytes: usize,
    closed: bool,
    reader: Option<Waker>,
}

impl Queue {
    fn has_room(&self, windows: usize) -> bool {
        self.closed
            || (self.events.len() < windows * WINDOW_EVENTS && self.bytes < windows * WINDOW_BYTES)
    }

    fn push(&mut self, event: Event) {
        if self.closed {
            return;
        }
        let size = event.encoded_len();
        self.bytes += size;
        self.events.push_back((event, size));
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Outbox {
    /// Never waits: in a flood the newest report replaces the one before it.
    pub fn progress(&self, progress: pb::Progress) {
        let mut queue = lock(&self.queue);
        if !queue.has_room(1) {
            let is_progress = |(event, _): &(Event, usize)| matches!(event, Event::Progress(_));
            let last = queue.events.iter().rposition(is_progress);
            if let Some((_, size)) = last.and_then(|index| queue.events.remove(index)) {
                queue.bytes -= size;
            }
        }
        queue.push(Event::Progress(progress));
    }

    /// Never waits: lines are dropped while the reader is far behind.
    pub fn log(&self, log: pb::Log) {
        let mut queue = lock(&self.queue);
        if queue.has_room(LOG_WINDOWS) {
            queue.push(Event::Log(log));
        }
    }

    /// Never waits and never drops: in a flood it is added to a charge that is still unsent.
    pub fn charge(&self, usage: pb::Usage) {
        let mut queue = lock(&self.queue);
        if !queue.has_room(1) {
            for (event, _) in &mut queue.events {
                if let Event::Usage(unsent) = event {
                    return add_usage(unsent, usage);
                }
            }
        }
        queue.push(Event::Usage(usage));
    }

    pub async fn chunk(&self, piece: Piece) {
        lock(&self.queue).push(Event::Chunk(pb::Chunk { piece: Some(piece) }));
        // A loop that awaits nothing else must still be open to cancellation.
        tokio::task::coop::consume_budget().await;
        loop {
            let drained = self.drained.notified();
            if lock(&self.queue).has_room(1) {
                return;
            }
            drained.await;
        }
    }

    /// Queues the last event, and releases whoever waits for room.
    pub fn close(&self, done: pb::InvokeResponse) {
        let mut queue = lock(&self.queue);
        queue.push(Event::Done(done));
        queue.closed = true;
        self.drained.notify_waiters();
    }

    pub fn poll_next(&self, reader: &Waker) -> Poll<Option<Event>> {
        let mut queue = lock(&self.queue);
        if let Some((event, size)) = queue.events.pop_front() {
            queue.bytes -= size;
            self.drained.notify_waiters();
            return Poll::Ready(Some(event));
        }
        if queue.closed {
            return Poll::Ready(None);
        }
        queue.reader = Some(reader.clone());
        Poll::Pending
    }
}

pub fn add_usage(total: &mut pb::Usage, more: pb::Usage) {
    total.input_tokens = total.input_tokens.saturating_add(more.input_tokens);
    total.output_tokens = total.output_tokens.saturating_add(more.output_tokens);
    total.cost_micros = total.cost_micros.saturating_add(more.cost_micros);
}

/// Makes one response of a call's events: charges are summed, and chunks stand for an empty result.
#[derive(Default)]
pub struct Gatherer {
    text: Option<String>,
    values: Vec<String>,
    usage: Option<pb::Usage>,
}

impl Gatherer {
    /// Returns the response when given the last event.
    pub fn add(&mut self, event: Event) -> Option<pb::InvokeResponse> {
        match event {
            Event::Chunk(chunk) => match chunk.piece? {
                Piece::Text(text) => self.text.get_or_insert_default().push_str(&text),
                Piece::ValueJson(value) => self.values.push(value),
            },
            Event::Usage(usage) => add_usage(self.usage.get_or_insert_default(), usage),
            Event::Progress(_) | Event::Log(_) => {}
            Event::Done(response) => return Some(std::mem::take(self).finish(response)),
        }
        None
    }

    fn finish(self, mut response: pb::InvokeResponse) -> pb::InvokeResponse {
        response.usage = self.usage;
        if let Some(Outcome::Result(result)) = &mut response.outcome
            && result.value_json.is_empty()
            && result.content.is_empty()
            && result.messages.is_empty()
        {
            result
                .content
                .extend(self.text.map(|text| Content::text(text).0));
            if !self.values.is_empty() {
                result.value_json = format!(r#"{{"chunks":[{}]}}"#, self.values.join(","));
            }
        }
        response
    }
}
