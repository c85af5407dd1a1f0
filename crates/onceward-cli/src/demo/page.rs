//! The bank's part of the console: its switches on every page, and a page with its books.

use maud::{Markup, html};
use onceward_server::Sandbox;
use tokio::time::Instant;

use super::bank::{Bank, Fault, Line};
use super::shop::{Status, money, orders};

const SWITCHES: [(Fault, &str); 4] = [
    (Fault::None, "Work"),
    (Fault::LoseReply, "Lose the reply"),
    (Fault::Delay, "Delay the request"),
    (Fault::LoseRequest, "Lose the request"),
];

impl Sandbox for Bank {
    fn switches(&self) -> String {
        let fault = *self.fault.lock();
        let switches = html! {
            span { "On the next payment, the bank will" }
            span.tabs {
                @for (switch, name) in SWITCHES {
                    button name="switch" value=(name) aria-pressed=(switch == fault) { (name) }
                }
            }
            @if fault != Fault::None { span.hint { "Now approve a payment. " (self.expect(fault)) } }
        };
        switches.into_string()
    }

    fn press(&self, switch: &str) -> bool {
        SWITCHES
            .iter()
            .find(|(_, name)| *name == switch)
            .map(|(fault, _)| *self.fault.lock() = *fault)
            .is_some()
    }

    fn books(&self, base: &str) -> String {
        let lines = self.lines.lock().clone();
        let page = html! {
            section.card.flush {
                table {
                    caption { h2 { "The bank's books" } p.soft { "Every request that was sent to the bank. It books each one that arrives, even a repeat." } }
                    thead { tr { th { "Payment" } th.number { "Amount" } th { "At the bank" } th { "Reference" } } }
                    tbody { @for index in (0..lines.len()).rev() { (row(&lines, index, base)) } }
                }
            }
            div.columns {
                section.card.stack {
                    h2 { "See recovery happen" }
                    p { "Pick a fault above, then approve a payment in the inbox. For more payments, ask the agent in the playground." }
                    dl.fields { @for (fault, name) in &SWITCHES[1..] { dt { (name) } dd { (self.expect(*fault)) } } }
                }
                section.card.stack.tight {
                    h2 { "The shop's orders" }
                    ul.small {
                        @for order in orders(self) {
                            li.row.apart {
                                span { b { (order.order_id) } " " (order.item) }
                                span.soft {
                                    @match order.status { Status::Unpaid => "unpaid, ", Status::Refunded => "has a refund, total ", Status::Paid => "" }
                                    (money(order.total_cents))
                                }
                            }
                        }
                    }
                }
            }
        };
        page.into_string()
    }

    fn suggestions(&self) -> &[&str] {
        &[
            "Refund $20 of order 1047, it has a stain",
            "Charge order 1050",
            "Refund order 1041",
            "List the orders",
        ]
    }
}

impl Bank {
    fn expect(&self, fault: Fault) -> String {
        let asks =
            "A look-up finds nothing, which proves nothing, so you are asked under In doubt.";
        match fault {
            Fault::None => String::new(),
            Fault::LoseReply => "The bank pays, but its reply never comes. A look-up finds the payment, so nothing is sent twice.".to_owned(),
            Fault::Delay => format!("The request takes {} seconds. {asks} Wait, and it settles by itself.", self.delay.as_secs()),
            Fault::LoseRequest => format!("The request never arrives. {asks} Check the books, then send it again."),
        }
    }
}

fn row(lines: &[Line], index: usize, base: &str) -> Markup {
    let Line {
        transfer,
        fault,
        arrives,
    } = &lines[index];
    let same = lines
        .iter()
        .filter(|line| line.is_booked() && line.transfer.reference == transfer.reference);
    let (tone, status) = match arrives {
        None => ("plain", "Never arrived".to_owned()),
        Some(time) if !lines[index].is_booked() => (
            "warn",
            format!(
                "Arrives in {} s",
                time.duration_since(Instant::now()).as_secs() + 1
            ),
        ),
        _ if same.count() > 1 => ("bad", "Booked twice: a person resent it".to_owned()),
        _ if *fault == Fault::LoseReply => ("good", "Booked, reply lost".to_owned()),
        _ if *fault == Fault::Delay => ("good", "Booked late".to_owned()),
        _ => ("good", "Booked".to_owned()),
    };
    html! {
        tr id=(format!("line-{index}")) {
            td { a href={ (base) "/threads/" (transfer.thread) } { (transfer.direction.name()) " of order " (transfer.order_id) } }
            td.number { (money(transfer.amount_cents)) }
            td { span.badge.(tone) { (status) } }
            td { code.soft { (transfer.reference) } }
        }
    }
}
