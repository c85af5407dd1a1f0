//! Whether an action may pass its gate and its budgets: a pure function of the fold, of what `intend` has
//! just said, and of the books.

use super::work::Intended;
use crate::request::{Approved, Gate, Standing, latest_card, rejection};
use crate::store::RejectionRow;
use crate::trace::{
    About, Action, Audit, Body, BudgetUse, CallId, Charge, Event, Fold, Over, Request, RequestKind,
    RequestRecord, Site, Timestamp,
};

const REJECTED_ELSEWHERE: &str = "an approver rejected another request for this action";

/// What other threads have done that bears on an action. The default is nothing, which the store checks.
#[derive(Default)]
pub(super) struct Books {
    /// Some effect has claimed its key, and may have let it go since.
    pub(super) is_claimed: bool,
    /// What the count of each of its charges holds.
    pub(super) used: Vec<u64>,
    /// For a sequence, what its steps will take from those of their budgets that refuse.
    pub(super) of_steps: Vec<BudgetUse>,
    /// The latest rejections of its key, newest first.
    pub(super) rejections: Vec<RejectionRow>,
}

impl Books {
    pub(super) fn uses(&self, charges: &[Charge]) -> Vec<BudgetUse> {
        BudgetUse::of_each(charges, &self.used)
    }

    /// Whether the action needs a person even below its gate's `when`.
    pub(super) fn call_for_a_person(&self, charges: &[Charge]) -> bool {
        let asks = |one: &BudgetUse| one.is_over() && one.charge.over == Over::Ask;
        !self.rejections.is_empty() || self.uses(charges).iter().any(asks)
    }

    pub(super) fn rejecting_role(&self) -> Option<&str> {
        self.rejections.iter().find_map(|row| row.role.as_deref())
    }

    fn rejection_count(&self) -> u32 {
        self.rejections.first().map_or(0, |latest| latest.number)
    }

    /// Whether this very action was rejected after the card was made.
    fn overrule(&self, card: &Request, action: &Action) -> bool {
        self.rejections
            .iter()
            .any(|row| row.number > rejections_seen(card, action) && row.digest == action.digest())
    }

    /// Whether the card showed all that calls for a person now.
    fn were_shown_by(&self, card: &Request, action: &Action, charges: &[Charge]) -> bool {
        let is_known = |one: &BudgetUse| !one.is_over() || showed_over(card, &one.charge);
        rejections_seen(card, action) >= self.rejection_count()
            && self.uses(charges).iter().all(is_known)
    }
}

pub(super) enum Ruling {
    /// An effect node's `intend` gave the same action with and without the approver's edit.
    EditIgnored,
    /// Another call of this reply has asked for, or sent, this very action.
    WaitFor(CallId),
    /// At the request node that the effect is bound to, or in another request for this action.
    Rejected(String),
    OverBudget(Charge),
    Ask {
        gate: Gate,
        /// The action was approved, but too long ago.
        lapsed: bool,
    },
    Pass(Box<Cleared>),
}

/// An action that has passed its gate. Only this file makes one (invariant 4).
pub(super) struct Cleared {
    pub(super) action: Action,
    pub(super) approvers: Vec<String>,
    pub(super) charges: Vec<Charge>,
    pub(super) audit: Audit,
    pub(super) rejections_seen: u32,
    /// How many people the gate asks for. It is 0 where none applies.
    quorum: u32,
    valid_until: Option<Timestamp>,
}

impl Cleared {
    fn new(intended: &Intended, approvers: Vec<String>) -> Self {
        Self {
            action: intended.action.clone(),
            approvers,
            charges: intended.charges.clone(),
            audit: intended.audit.clone(),
            rejections_seen: 0,
            quorum: intended.gate.as_ref().map_or(0, Gate::quorum),
            valid_until: None,
        }
    }

    /// The approvers have accepted what their card showed.
    fn by_card(intended: &Intended, approved: &Approved, valid_until: Option<Timestamp>) -> Self {
        let mut cleared = Self::new(intended, approved.approvers());
        for charge in &mut cleared.charges {
            charge.waived = showed_over(&approved.request, charge);
        }
        cleared.rejections_seen = rejections_seen(&approved.request, &intended.action);
        cleared.valid_until = valid_until;
        cleared
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.approvers.len() >= self.quorum as usize
    }

    /// The last moment for its intent: the approval is still valid, and no period has ended.
    pub(super) fn not_after(&self) -> Option<Timestamp> {
        let periods = self.charges.iter().flat_map(|charge| &charge.period);
        let last_moments = periods.map(|period| Timestamp::from_unix_ms(period.end.unix_ms() - 1));
        last_moments.chain(self.valid_until).min()
    }
}

pub(super) fn rule(
    fold: &Fold,
    site: Site,
    intended: &Intended,
    books: &Books,
    now: Timestamp,
) -> Ruling {
    let Intended {
        action,
        unedited,
        charges,
        ..
    } = intended;
    let standing = Standing::of(fold, site);
    let approved = standing.approved();

    // The two are equal too when the world has moved to the edited value. That asks anew.
    let is_unchanged = unedited
        .as_ref()
        .is_some_and(|unedited| unedited.digest() == action.digest());
    if site.call.is_none()
        && is_unchanged
        && approved.is_some_and(|approved| approved.showed(action))
    {
        return Ruling::EditIgnored;
    }
    if let Some(first) = equal_sibling(fold, site, action) {
        return Ruling::WaitFor(first);
    }
    if latest_card(fold, site).is_some_and(|card| books.overrule(&card, action)) {
        return Ruling::Rejected(REJECTED_ELSEWHERE.to_owned());
    }
    for one in [books.uses(charges), books.of_steps.clone()].concat() {
        let can_ask = one.charge.over == Over::Ask && intended.gate.is_some();
        if one.is_over() && !can_ask {
            return Ruling::OverBudget(one.charge);
        }
    }
    let Some(gate) = &intended.gate else {
        // An edit may have taken the action below its gate. The editor is still its approver.
        let approved = approved.filter(|approved| approved.covers(action, unedited.as_ref()));
        let approvers = approved.map_or_else(|| intended.approvers.clone(), Approved::approvers);
        return Ruling::Pass(Box::new(Cleared::new(intended, approvers)));
    };
    let ask = |lapsed| Ruling::Ask {
        gate: gate.clone(),
        lapsed,
    };

    if let Some(approved) = approved {
        let is_met = gate.is_met(approved, action, unedited.as_ref());
        if !is_met || !books.were_shown_by(&approved.request, action, charges) {
            return ask(false);
        }
        let valid_until = gate.valid_until(approved);
        if valid_until.is_some_and(|end| now > end) {
            return ask(true);
        }
        return Ruling::Pass(Box::new(Cleared::by_card(intended, approved, valid_until)));
    }
    let node = intended.approved_at.as_ref();
    match node.and_then(|node| unspent_request(fold, node, action)) {
        Some(request) if request.decision().is_none_or(|vote| vote.rejects()) => {
            Ruling::Rejected(rejection(&request))
        }
        Some(request) if gate.is_met_at(&request, action) && !books.call_for_a_person(charges) => {
            Ruling::Pass(Box::new(Cleared::new(intended, request.voters())))
        }
        _ => ask(false),
    }
}

/// An edit may have given the action another key than the one whose rejections the card showed.
fn rejections_seen(card: &Request, action: &Action) -> u32 {
    if card.value["key"] == action.key {
        card.rejections_seen()
    } else {
        0
    }
}

/// Whether the card said that the action passes this budget, and left that to its approvers.
fn showed_over(card: &Request, charge: &Charge) -> bool {
    let is_this = |shown: &Charge| {
        shown.budget == charge.budget && shown.per == charge.per && shown.period == charge.period
    };
    let mut shown = card.budgets.iter();
    charge.over == Over::Ask && shown.any(|shown| is_this(&shown.charge) && shown.is_over())
}

/// The node's latest request in this turn, unless an effect of the action's kind has begun since.
fn unspent_request(fold: &Fold, node: &str, action: &Action) -> Option<RequestRecord> {
    for event in fold.trace.this_turn().rev() {
        match &event.body {
            Body::EffectIntent(intent)
                if intent.attempt == 1 && intent.action.kind == action.kind =>
            {
                return None;
            }
            Body::Request(request)
                if request.kind == RequestKind::Question && event.origin() == Some(node) =>
            {
                return fold.request(request.tag);
            }
            _ => {}
        }
    }
    None
}

fn equal_sibling(fold: &Fold, site: Site, action: &Action) -> Option<CallId> {
    site.call?;
    let is_of_sibling = |event: &&Event| event.call.is_some() && event.call != site.call;
    let mut others = fold.step_events().filter(is_of_sibling).peekable();
    others.peek()?;
    // A call that others may be waiting for waits for none of them.
    if fold
        .requests_at(site)
        .any(|request| request.kind == RequestKind::Approval)
    {
        return None;
    }
    let wanted = action.digest();
    let equal = others.find(|event| match &event.body {
        Body::Request(request) => {
            matches!(&request.about, About::Action { digest, .. } if *digest == wanted)
        }
        Body::EffectIntent(intent) => {
            intent.action.key == action.key && intent.action.digest() == wanted
        }
        _ => false,
    });
    equal?.call
}
