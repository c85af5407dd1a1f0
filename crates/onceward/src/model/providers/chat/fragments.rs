//! Joins the fragments of streamed calls. Servers omit, repeat and garble both `id` and `index`, so
//! neither is trusted alone. A wrong join gives broken JSON, which runs no tool.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::model::ModelError;
use crate::model::providers::calls::{RawCall, is_placeholder};
use crate::model::providers::object::{Object, weight};
use crate::model::providers::reply::Reply;

const ARGUMENTS_ASTRAY: &str =
    "its arguments may have gone to another call of the reply. Make one call at a time";

pub(super) struct Fragment {
    id: String,
    pub(super) index: Option<i64>,
    tool: String,
    arguments: String,
    /// Where Gemini's imitation of this API puts a thought signature.
    extra: Value,
}

impl Fragment {
    pub(super) fn read(call: &Object) -> Result<Self, ModelError> {
        let mut function = call.object("function")?;
        Ok(Self {
            id: call.text("id").unwrap_or_default(),
            index: call.get("index").unwrap_or_default(),
            tool: function.text("name")?,
            arguments: function.take_arguments("arguments")?,
            extra: call.get("extra_content")?,
        })
    }
}

struct Call {
    joined: Fragment,
    nesting: Nesting,
    /// Its name came again after its arguments were whole: an echo, or the start of another call.
    named_again: bool,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// About how much memory they take.
    pub(super) fn weight(&self) -> usize {
        let fragments = self.0.iter().map(|call| &call.joined);
        fragments
            .map(|call| {
                call.id.len() + call.tool.len() + call.arguments.len() + weight(&call.extra)
            })
            .sum()
    }

    pub(super) fn start(&mut self, first: Fragment) {
        let mut nesting = Nesting::default();
        nesting.feed(&first.arguments);
        self.0.push(Call {
            joined: first,
            nesting,
            named_again: false,
        });
    }

    pub(super) fn add(&mut self, mut fragment: Fragment) {
        let Some(call) = self.nearest(&fragment).map(|place| &mut self.0[place]) else {
            if !(fragment.id.is_empty()
                && fragment.tool.is_empty()
                && fragment.arguments.is_empty())
            {
                self.start(fragment);
            }
            return;
        };
        if !call.continues_with(&fragment) {
            if fragment.tool.is_empty() {
                fragment.tool.clone_from(&call.joined.tool);
            }
            if fragment.id.is_empty() && fragment.index == call.joined.index {
                fragment.id.clone_from(&call.joined.id);
            }
            return self.start(fragment);
        }
        call.named_again |= call.nesting.is_whole() && !fragment.tool.is_empty();
        call.nesting.feed(&fragment.arguments);
        call.joined.arguments += &fragment.arguments;
        if call.joined.tool.is_empty() {
            call.joined.tool = fragment.tool;
        }
        if !fragment.extra.is_null() {
            call.joined.extra = fragment.extra;
        }
    }

    /// Adds the calls to the reply, each with its `extra` as its item.
    pub(super) fn finish(self, reply: &mut Reply) -> Result<(), ModelError> {
        let is_broken = |call: &Call| {
            let arguments = &call.joined.arguments;
            !is_placeholder(arguments) && serde_json::from_str::<IgnoredAny>(arguments).is_err()
        };
        let has_nameless = self.0.iter().any(|call| call.joined.tool.is_empty());
        let may_be_misjoined = has_nameless || self.0.iter().any(is_broken);
        for Call { joined, .. } in self.0 {
            let is_doubtful = may_be_misjoined && is_placeholder(&joined.arguments);
            reply.add_call(RawCall {
                id: joined.id,
                place: joined.index,
                tool: joined.tool,
                arguments: joined.arguments,
                doubt: is_doubtful.then_some(ARGUMENTS_ASTRAY),
                ..RawCall::default()
            })?;
            reply.items.push(joined.extra);
        }
        Ok(())
    }

    /// The call that the fragment belongs to, unless it starts one.
    fn nearest(&self, fragment: &Fragment) -> Option<usize> {
        let same_id = |call: &Call| !fragment.id.is_empty() && call.joined.id == fragment.id;
        let open_at_index = |call: &Call| {
            fragment.index.is_some()
                && call.joined.index == fragment.index
                && !call.nesting.is_whole()
        };
        let calls = || self.0.iter();
        let by_id = calls()
            .rposition(|call| same_id(call) && open_at_index(call))
            .or_else(|| calls().rposition(same_id));
        if by_id.is_some() || !(fragment.id.is_empty() || fragment.tool.is_empty()) {
            return by_id;
        }
        calls()
            .rposition(open_at_index)
            .or(self.0.len().checked_sub(1))
    }
}

impl Call {
    fn continues_with(&self, fragment: &Fragment) -> bool {
        let named = !fragment.tool.is_empty();
        let other_tool = named && !self.joined.tool.is_empty() && fragment.tool != self.joined.tool;
        let other_place =
            named && fragment.index != self.joined.index && fragment.arguments.is_empty();
        let more_arguments = (named || self.named_again)
            && self.nesting.is_whole()
            && !fragment.arguments.trim().is_empty();
        !(other_tool || other_place || more_arguments)
    }
}

/// Tells in one pass when a JSON object has closed.
#[derive(Default)]
struct Nesting {
    opened: usize,
    closed: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    fn feed(&mut self, text: &str) {
        for byte in text.bytes() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.opened += 1,
                b'}' if !self.in_string => self.closed += 1,
                _ => {}
            }
        }
    }

    fn is_whole(&self) -> bool {
        self.opened > 0 && self.opened == self.closed
    }
}
