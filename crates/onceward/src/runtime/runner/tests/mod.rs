//! Tables for the runner's pure decisions, and the scenes that they are set in.

mod gate;
mod next;

use std::sync::Arc;

use serde_json::{Value, json};

use super::place::Place;
use crate::request::{Approval, Edits};
use crate::trace::{
    Action, Audit, Basis, Body, CallId, Changes, Claim, EffectIntent, Event, Fold, Guarantee,
    Input, ModelOutput, Opened, Route, Site, Tag, ThreadId, Timestamp,
};
use crate::turn::Turn;

const REQUEST: Tag = Tag(1);
const EFFECT: Tag = Tag(2);
/// The `seq` of the model's reply, in a scene that has calls.
const REPLY: u64 = 2;

/// A thread in its first turn. All its events happen at time 0.
struct Scene {
    fold: Fold,
    /// Where the next event comes from.
    place: Place,
}

impl Scene {
    fn at(node: &str) -> Self {
        let site = Site {
            turn: 1,
            step: 0,
            call: None,
            subcall: None,
        };
        let mut scene = Self {
            fold: Fold::new(ThreadId::named("acme", "owner", "scene")),
            place: Place {
                site,
                origin: Some(node.into()),
            },
        };
        let opened = json!({"agent": "desk", "tenant": "acme", "owner": "owner", "nonce": 1});
        let opened: Opened = serde_json::from_value(opened).unwrap();
        scene.push(Event::new(0, Body::Opened(opened)));
        scene.push(Event::new(1, Body::Input(Input::default())));
        scene.fold.move_to(0, Some(Route::To(node.into())));
        scene
    }

    /// At the node `tools`, after a reply with these calls. Events come from the first call.
    fn calling(calls: &[(&str, Value)]) -> Self {
        let mut reply = ModelOutput::default();
        for (tool, args) in calls {
            reply = reply.and_call(*tool, args.clone());
        }
        let mut scene = Self::at("model").with(Body::ModelOutput(reply));
        scene.fold.take_route(Route::To("tools".into()));
        scene.place = Place::of_step(&scene.fold);
        scene.of_call(0)
    }

    fn of_call(mut self, index: u32) -> Self {
        self.place = self.place.of_call(CallId::new(REPLY, index));
        self
    }

    fn push(&mut self, mut event: Event) {
        event.seq = self.fold.trace.len();
        event.time = Timestamp::from_unix_ms(0);
        self.fold.apply(Arc::new(event), &mut Changes::default());
    }

    fn with(mut self, body: Body) -> Self {
        self.push(self.place.event(body));
        self
    }

    fn asked(self, approval: &Approval, action: &Action) -> Self {
        let gate = approval.gate(action, &Turn::for_test()).unwrap().unwrap();
        let request = gate.request(REQUEST, "pay", None, action, Edits::new());
        self.with(Body::Request(request.unwrap()))
    }

    fn answered(mut self, value: Value) -> Self {
        let input = Input {
            request: Some(REQUEST),
            decides: true,
            value,
            ..Input::default()
        };
        let mut event = self.place.event(Body::Input(input));
        event.origin = None;
        event.actor = Some("finance-1".to_owned());
        self.push(event);
        self
    }

    fn sent(self, action: &Action) -> Self {
        let intent = EffectIntent {
            effect: EFFECT,
            attempt: 1,
            basis: Basis::First,
            tool: self.place.call(&self.fold).map(|call| call.tool.clone()),
            action: action.clone(),
            timeout_ms: 1000,
            recovery: Guarantee::default(),
            approvers: Vec::new(),
            charges: Vec::new(),
            claim: Claim::first("acme", action),
            rejections_seen: 0,
            audit: Audit::default(),
        };
        self.with(Body::EffectIntent(intent))
    }
}

fn refund(cents: u64) -> Action {
    Action {
        kind: "pay".to_owned(),
        key: "order-1".to_owned(),
        args: json!({"cents": cents}),
        ..Action::default()
    }
}
