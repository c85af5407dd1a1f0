//! Where an event comes from.

use std::sync::Arc;

use crate::trace::{Body, CallId, Event, Fold, Route, Site, Tag, ToolCall};

/// A site, with the name of its node or of its subcall's tool.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) site: Site,
    pub(super) origin: Option<Arc<str>>,
}

impl Place {
    pub(super) fn of(event: &Event) -> Self {
        Self {
            site: event.site(),
            origin: event.origin.clone(),
        }
    }

    /// The current step. At the entry it has no origin, since only the graph knows that node.
    pub(super) fn of_step(fold: &Fold) -> Self {
        let origin = match &fold.at {
            Some(Route::To(node)) => Some(node.clone()),
            _ => None,
        };
        Self {
            site: fold.site(),
            origin,
        }
    }

    pub(super) fn of_call(&self, call: CallId) -> Self {
        let site = Site {
            call: Some(call),
            ..self.site
        };
        Self {
            site,
            origin: self.origin.clone(),
        }
    }

    /// A new subcall for the effect at this place.
    pub(super) fn of_subcall(&self, tag: Tag, tool: &str) -> Self {
        let site = Site {
            call: None,
            subcall: Some(tag),
            ..self.site
        };
        Self {
            site,
            origin: Some(tool.into()),
        }
    }

    pub(super) fn node(&self) -> &str {
        self.origin.as_deref().unwrap_or_default()
    }

    pub(super) fn call<'f>(&self, fold: &'f Fold) -> Option<&'f ToolCall> {
        fold.trace.call(self.site.call?)
    }

    /// The tool's name, or else the node's.
    pub(super) fn job_name<'a>(&'a self, fold: &'a Fold) -> &'a str {
        self.call(fold).map_or(self.node(), |call| &call.tool)
    }

    pub(super) fn event(&self, body: Body) -> Event {
        Event {
            origin: self.origin.clone(),
            step: self.site.step,
            call: self.site.call,
            subcall: self.site.subcall,
            ..Event::new(self.site.turn, body)
        }
    }
}
