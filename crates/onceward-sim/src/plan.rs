//! What a seed draws before it runs: the services, the gates and the rate of each fault.

use std::time::Duration;

use crate::dice::Dice;
use crate::fault::FAULTS;

/// The longest that a request travels, or a look-up lags, where nothing was declared.
pub const UNBOUNDED: Duration = Duration::from_secs(40);
pub const SERVICES: [&str; 2] = ["refund", "charge"];
/// The service that a team may call in the background.
pub const BACKGROUND: &str = SERVICES[1];

#[derive(Debug)]
pub struct Plan {
    pub services: Vec<Service>,
    /// All services share it.
    pub budget: Option<Cap>,
    /// With this, the seed books trips and uses none of `services`.
    pub trips: Option<Trips>,
    /// With this, threads go to agents that work together.
    pub team: Option<Team>,
    pub processes: usize,
    pub threads: u64,
    /// How many new actions callers submit.
    pub actions: u64,
    pub repeat_window: Duration,
    pub orders: u64,
    pub tenants: Vec<&'static str>,
    pub storm: Duration,
    pub lease: Duration,
    pub retention: Option<Duration>,
    /// The database's clock is ahead of true time by an amount that changes, and is at most this.
    pub skew: Duration,
    /// In a thousand chances, by `Fault`.
    pub rates: Vec<u64>,
}

/// A service: what its effect declares, and how it really behaves. It keeps to the declaration, with
/// no more to spare than the clock's skew.
#[derive(Clone, Debug)]
pub struct Service {
    pub name: &'static str,
    pub look_up: bool,
    pub look_up_first: bool,
    pub resend_within: Option<Duration>,
    pub settle: Option<Duration>,
    pub custom: bool,
    pub timeout: Duration,
    pub abandons: bool,
    pub keying: Keying,
    pub gate: Option<Gate>,
    pub longest_delay: Duration,
    pub longest_lag: Duration,
    pub key_memory: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keying {
    Order,
    Arguments,
    PerCall,
}

#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub from_cents: u64,
    pub two_from_cents: u64,
    pub expires: Option<Duration>,
    pub valid_for: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cap {
    /// The shop may lower it for a while.
    pub limit: u64,
    pub is_per_order: bool,
    pub is_hourly: bool,
    /// Where the service has a gate, a person decides past the limit.
    pub asks: bool,
}

/// How the sequence that books a trip is declared.
#[derive(Clone, Copy, Debug)]
pub struct Trips {
    pub has_gate: bool,
    pub has_look_ups: bool,
    pub hotel_has_undo: bool,
    /// All trips share one hotel room, which has a business key of its own.
    pub shares_hotel: bool,
    /// Deals often bounce, and webhooks are often held back until the next request with their key.
    pub has_stale_news: bool,
    /// How many trips the budget allows.
    pub limit: u64,
}

/// What bounds the agents that work together.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    pub has_background: bool,
    pub model_calls: u32,
    /// Of each service's tool.
    pub concurrency: Option<u32>,
    /// The least time between two starts of each service's tool.
    pub gap: Option<Duration>,
}

/// The code that one process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deploy {
    /// It declares no resends, sends no idempotency key, and its requests may take any time.
    pub declares_nothing: bool,
    /// Every gate applies to every amount, and needs two people.
    pub is_strict: bool,
    /// Nodes and tools have other names.
    pub is_renamed: bool,
    /// It sends to another account, which knows nothing of the first.
    pub other_account: bool,
    pub short_timeouts: bool,
}

impl Plan {
    /// An effect's kind is its service's name.
    pub fn service(&self, kind: &str) -> &Service {
        let found = self.services.iter().find(|service| service.name == kind);
        found.expect("every effect is a service's")
    }

    pub fn draw_trips(dice: &Dice, has_stale_news: bool) -> Self {
        let trips = Trips {
            has_gate: dice.one_in(2),
            has_look_ups: dice.one_in(2),
            hotel_has_undo: !dice.one_in(4),
            shares_hotel: dice.one_in(3),
            has_stale_news,
            limit: dice.of([1, 2, 100]),
        };
        Self {
            trips: Some(trips),
            threads: 0,
            actions: dice.between(3, 8),
            retention: None,
            skew: Duration::ZERO,
            ..Self::draw(dice)
        }
    }

    pub fn draw_team(dice: &Dice) -> Self {
        let mut plan = Self::draw(dice);
        let has_background = dice.one_in(2);
        if has_background && plan.services.len() == 1 {
            let service = Service::draw(BACKGROUND, plan.skew, dice);
            plan.services.push(service);
        }
        plan.team = Some(Team {
            has_background,
            model_calls: dice.of([1, 2, 4, 1024]),
            concurrency: dice.of([None, Some(1), Some(1), Some(2)]),
            gap: dice.one_in(3).then(|| dice.ms(10, 1500)),
        });
        for service in &mut plan.services {
            service.keying = dice.of([service.keying, Keying::Arguments]);
        }
        Self {
            threads: dice.between(1, 3),
            actions: 0,
            orders: dice.between(1, 2),
            storm: dice.ms(15_000, 50_000),
            ..plan
        }
    }

    pub fn draw(dice: &Dice) -> Self {
        let skew = if dice.one_in(3) {
            dice.ms(1, 3000)
        } else {
            Duration::ZERO
        };
        let services = SERVICES.into_iter().take(dice.of([1, 1, 2]));
        // Leaving faults out lets the others reach states that a full storm would cut short.
        let left_out = dice.of([2, 3, 6]);
        let rate = |&(_, most): &(&str, u64)| {
            if dice.one_in(left_out) {
                0
            } else {
                dice.between(0, most)
            }
        };
        Self {
            services: services
                .map(|name| Service::draw(name, skew, dice))
                .collect(),
            budget: dice.one_in(3).then(|| Cap {
                limit: dice.of([200, 300, 500, 900]),
                is_per_order: dice.one_in(3),
                // A clock that steps back has no single hour for an intent.
                is_hourly: skew.is_zero() && dice.one_in(2),
                asks: dice.one_in(2),
            }),
            trips: None,
            team: None,
            processes: dice.of([1, 2, 2, 3]),
            threads: dice.between(2, 6),
            actions: dice.of([0, 0, 2, 5]),
            repeat_window: dice.ms(1000, 30_000),
            orders: dice.between(1, 4),
            tenants: dice.of([vec!["acme"], vec!["acme"], vec!["acme", "globex"]]),
            storm: dice.ms(20_000, 90_000),
            lease: dice.ms(500, 6000),
            retention: dice.one_in(8).then(|| dice.ms(5000, 30_000)),
            skew,
            rates: FAULTS.iter().map(rate).collect(),
        }
    }
}

impl Service {
    fn draw(name: &'static str, skew: Duration, dice: &Dice) -> Self {
        let (look_up, has_window, settles, custom) = dice.of([
            (false, false, false, false),
            (true, false, false, false),
            (false, true, false, false),
            (true, true, false, false),
            (true, false, true, false),
            (true, false, true, false),
            (true, true, true, false),
            (false, false, false, true),
        ]);
        let timeout = dice.ms(500, 6000);
        let longest_delay = if has_window || settles {
            dice.ms(30, dice.of([30, 8000]))
        } else {
            UNBOUNDED
        };
        let longest_lag = if settles {
            dice.ms(0, dice.of([0, 8000]))
        } else {
            UNBOUNDED
        };
        let resend_within = has_window.then(|| timeout + dice.ms(100, 20_000));
        // Clocks are read to the millisecond.
        let margin = skew + Duration::from_millis(2);
        let gate = || Gate {
            from_cents: dice.of([0, 0, 200]),
            two_from_cents: dice.of([200, 300, u64::MAX]),
            expires: dice.one_in(3).then(|| dice.ms(500, 15_000)),
            valid_for: dice.one_in(3).then(|| dice.ms(1500, 6000)),
        };
        Self {
            name,
            look_up,
            look_up_first: look_up && dice.one_in(5),
            resend_within,
            settle: settles.then_some(longest_delay + longest_lag + margin),
            custom,
            timeout,
            abandons: dice.one_in(3),
            keying: dice.of([
                Keying::Order,
                Keying::Order,
                Keying::Order,
                Keying::Arguments,
                Keying::PerCall,
            ]),
            gate: dice.one_in(2).then(gate),
            longest_delay,
            longest_lag,
            key_memory: match resend_within {
                Some(window) => window + longest_delay + margin,
                None if custom => Duration::from_hours(1000),
                None => Duration::ZERO,
            },
        }
    }

    /// How many people must approve this amount under this deploy.
    pub fn quorum(&self, deploy: Deploy, amount_cents: u64) -> u32 {
        match self.gate {
            None => 0,
            Some(gate) if deploy.is_strict || amount_cents >= gate.two_from_cents => 2,
            Some(gate) => u32::from(amount_cents >= gate.from_cents),
        }
    }
}

impl Deploy {
    pub fn draw(dice: &Dice) -> Self {
        Self {
            declares_nothing: dice.one_in(5),
            is_strict: dice.one_in(4),
            is_renamed: dice.one_in(6),
            other_account: dice.one_in(8),
            short_timeouts: dice.one_in(4),
        }
    }
}
