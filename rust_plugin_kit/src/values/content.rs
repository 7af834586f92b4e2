//! Text, files and links, and what a client is told about showing them.

use serde_json::Value;

use crate::pb::{self, content::Body};

/// One block of text, one file or one link. A string converts into a block of text.
#[derive(Clone, Debug, PartialEq)]
pub struct Content(pub(crate) pb::Content);

impl Content {
    fn new(body: Option<Body>) -> Self {
        Self(pb::Content {
            body,
            ..Default::default()
        })
    }

    /// Text, passed on as it is.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Some(Body::Text(text.into())))
    }

    /// An image for the model to look at. `data` is its bytes, not base64.
    pub fn image(data: impl Into<Vec<u8>>, mime_type: impl Into<String>) -> Self {
        Self::blob(data, mime_type)
    }

    /// A sound for the model to hear. `data` is its bytes, not base64.
    pub fn audio(data: impl Into<Vec<u8>>, mime_type: impl Into<String>) -> Self {
        Self::blob(data, mime_type)
    }

    /// Any bytes: the body of a resource, or with [`with_uri`](Self::with_uri) an embedded file.
    pub fn blob(data: impl Into<Vec<u8>>, mime_type: impl Into<String>) -> Self {
        Self::new(Some(Body::Data(data.into()))).with_mime_type(mime_type)
    }

    /// A pointer to something that the client can read. A relative URI is one of the plugin's resources.
    pub fn link(uri: impl Into<String>, name: impl Into<String>) -> Self {
        let mut link = Self::new(None).with_uri(uri);
        link.0.name = name.into();
        link
    }

    /// Makes text or bytes a file that is embedded in the result under this URI.
    pub fn with_uri(mut self, uri: impl Into<String>) -> Self {
        self.0.uri = uri.into();
        self
    }

    /// The media type, such as `text/csv`.
    pub fn with_mime_type(mut self, mime_type: impl Into<String>) -> Self {
        self.0.mime_type = mime_type.into();
        self
    }

    /// Hints on how to use or show it.
    pub fn with_annotations(mut self, annotations: Annotations) -> Self {
        self.0.annotations = Some(annotations.0);
        self
    }

    /// A JSON object, published as `_meta`.
    pub fn with_meta(mut self, meta: Value) -> Self {
        self.0.meta_json = meta.to_string();
        self
    }

    /// A link's title for people.
    pub fn with_title(mut self, title: impl Into<String>) -> Self {
        self.0.title = title.into();
        self
    }

    /// What a link leads to.
    pub fn with_description(mut self, description: impl Into<String>) -> Self {
        self.0.description = description.into();
        self
    }

    /// How many bytes a link leads to.
    pub fn with_size(mut self, bytes: u64) -> Self {
        self.0.size = Some(bytes);
        self
    }

    /// Adds a picture that a client may show for a link.
    pub fn with_icon(mut self, icon: Icon) -> Self {
        self.0.icons.push(icon.0);
        self
    }

    /// The text, if this holds text.
    pub fn as_text(&self) -> Option<&str> {
        match &self.0.body {
            Some(Body::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// The bytes, if this holds bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0.body {
            Some(Body::Data(data)) => Some(data),
            _ => None,
        }
    }

    /// The media type; empty if none was given.
    pub fn mime_type(&self) -> &str {
        &self.0.mime_type
    }

    /// The URI of a link or an embedded file; otherwise empty.
    pub fn uri(&self) -> &str {
        &self.0.uri
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

/// The speaker of a message, or the audience of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
}

impl Role {
    pub(crate) fn number(self) -> i32 {
        match self {
            Self::User => pb::Role::User.into(),
            Self::Assistant => pb::Role::Assistant.into(),
        }
    }
}

/// One turn of a prompt, or of a conversation with a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// What is said.
    pub content: Content,
}

impl Message {
    /// Something that the person says.
    pub fn user(content: impl Into<Content>) -> Self {
        Self {
            role: Role::User,
            content: content.into(),
        }
    }

    /// Something that the model says.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self {
            role: Role::Assistant,
            content: content.into(),
        }
    }
}

/// Hints that tell a client how to use or show some content or a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations(pub(crate) pb::Annotations);

impl Annotations {
    /// No hints yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Who it is meant for.
    pub fn audience(mut self, roles: impl IntoIterator<Item = Role>) -> Self {
        self.0.audience = roles.into_iter().map(Role::number).collect();
        self
    }

    /// From 0, entirely optional, to 1, required.
    pub fn priority(mut self, priority: f64) -> Self {
        self.0.priority = Some(priority);
        self
    }

    /// An ISO 8601 moment, such as `2030-01-31T12:00:00Z`.
    pub fn last_modified(mut self, moment: impl Into<String>) -> Self {
        self.0.last_modified = moment.into();
        self
    }
}

/// A picture for a client's user interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Icon(pub(crate) pb::Icon);

impl Icon {
    /// `src` is an `https:` URL or a `data:` URI.
    pub fn new(src: impl Into<String>) -> Self {
        Self(pb::Icon {
            src: src.into(),
            ..Default::default()
        })
    }

    /// Such as `image/png`.
    pub fn mime_type(mut self, mime_type: impl Into<String>) -> Self {
        self.0.mime_type = mime_type.into();
        self
    }

    /// Adds a size, such as `48x48`, or `any` for a scalable picture.
    pub fn size(mut self, size: impl Into<String>) -> Self {
        self.0.sizes.push(size.into());
        self
    }

    /// The background that it is drawn for: `light` or `dark`.
    pub fn theme(mut self, theme: impl Into<String>) -> Self {
        self.0.theme = theme.into();
        self
    }
}
