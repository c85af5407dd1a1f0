//! All that one seed's actors share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onceward::testing::internals::Database;
use onceward::trace::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::bank::Books;
use crate::dice::Dice;
use crate::fault::{FAULTS, Fault};
use crate::fleet::Fleet;
use crate::history::History;
use crate::plan::Plan;
use crate::trip::Agency;

pub type Counts = BTreeMap<&'static str, u64>;

/// What came of one seed.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// The first one.
    pub violation: Option<String>,
    pub faults: Counts,
    pub paths: Counts,
    pub story: Vec<String>,
}

pub struct World {
    pub dice: Dice,
    pub plan: Plan,
    pub database: Database,
    pub fleet: Mutex<Fleet>,
    pub books: Mutex<Books>,
    pub agency: Mutex<Agency>,
    pub history: Mutex<History>,
    /// By order. An order that is not here costs 100.
    pub prices: Mutex<BTreeMap<u64, u64>>,
    pub is_limit_lowered: AtomicBool,
    pub report: Mutex<Report>,
    tells_story: bool,
    is_calm: AtomicBool,
    serial: AtomicU64,
    errands: AtomicU64,
    began: Instant,
}

impl World {
    pub fn new(seed: u64, tells_story: bool) -> Arc<Self> {
        let dice = Dice::new(seed);
        let plan = match seed % 5 {
            3 => Plan::draw_team(&dice),
            4 => Plan::draw_trips(&dice, seed % 3 == 2),
            _ => Plan::draw(&dice),
        };
        let full_hour = 1_800_000_000_000;
        let start = full_hour - dice.between(0, 15_000).cast_signed();
        Arc::new(Self {
            plan,
            dice,
            database: Database::starting_at(Timestamp::from_unix_ms(start)),
            fleet: Mutex::default(),
            books: Mutex::default(),
            agency: Mutex::default(),
            history: Mutex::default(),
            prices: Mutex::default(),
            is_limit_lowered: AtomicBool::new(false),
            report: Mutex::default(),
            tells_story,
            is_calm: AtomicBool::new(false),
            serial: AtomicU64::new(0),
            errands: AtomicU64::new(0),
            began: Instant::now(),
        })
    }

    /// True time, which only the simulator knows.
    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// A number that is higher each time. It orders what happens within a millisecond.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub fn calm(&self) {
        self.tell(|| "the faults stop".to_owned());
        self.is_calm.store(true, Relaxed);
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Relaxed)
    }

    /// Whether the fault strikes at this chance.
    pub fn strikes(&self, fault: Fault) -> bool {
        self.strikes_at(fault, 1000)
    }

    /// As `strikes`, with the rate taken as one in `chances`.
    pub fn strikes_at(&self, fault: Fault, chances: u64) -> bool {
        let strikes =
            !self.is_calm() && self.dice.between(1, chances) <= self.plan.rates[fault as usize];
        if strikes {
            let name = FAULTS[fault as usize].0;
            *self.report.lock().faults.entry(name).or_default() += 1;
            self.tell(|| format!("! {name}"));
        }
        strikes
    }

    pub fn count(&self, path: &'static str) {
        *self.report.lock().paths.entry(path).or_default() += 1;
    }

    pub fn tell(&self, line: impl FnOnce() -> String) {
        if self.tells_story {
            let line = format!("{:9.3} {}", self.now().as_secs_f64(), line());
            self.report.lock().story.push(line);
        }
    }

    pub fn violate(&self, what: impl Display) {
        if !self.is_violated() {
            self.tell(|| format!("VIOLATION: {what}"));
            self.report.lock().violation = Some(what.to_string());
        }
    }

    pub fn is_violated(&self) -> bool {
        self.report.lock().violation.is_some()
    }

    /// Runs something outside any process. The seed does not end before it does.
    pub fn errand(self: &Arc<Self>, errand: impl Future<Output = ()> + Send + 'static) {
        self.errands.fetch_add(1, Relaxed);
        let (world, task) = (self.clone(), tokio::spawn(errand));
        tokio::spawn(async move {
            if task.await.is_err_and(|error| error.is_panic()) {
                world.violate("an errand panicked");
            }
            world.errands.fetch_sub(1, Relaxed);
        });
    }

    pub fn has_errands(&self) -> bool {
        self.errands.load(Relaxed) > 0
    }
}
