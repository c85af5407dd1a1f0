//! A worker's running threads, counted by tenant.

use std::collections::BTreeMap;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

pub(super) struct Slots {
    total: usize,
    filled: BTreeMap<String, usize>,
    last_tenant: String,
    sender: UnboundedSender<String>,
    freed: UnboundedReceiver<String>,
}

/// How many more threads a worker may take.
pub(super) struct Room {
    pub(super) threads: usize,
    /// A tenant that has its whole share.
    pub(super) except_tenant: Option<String>,
}

/// Frees its place however the run ends.
pub(super) struct Slot {
    tenant: String,
    sender: UnboundedSender<String>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.sender.send(std::mem::take(&mut self.tenant));
    }
}

impl Slots {
    pub(super) fn new(total: usize) -> Self {
        let (sender, freed) = mpsc::unbounded_channel();
        Self {
            total,
            filled: BTreeMap::new(),
            last_tenant: String::new(),
            sender,
            freed,
        }
    }

    /// An eighth of the slots is kept from any one tenant.
    pub(super) fn room(&mut self) -> Room {
        while let Ok(tenant) = self.freed.try_recv() {
            self.free(&tenant);
        }
        let free = self.total - self.filled.values().sum::<usize>();
        let share = self.total - self.total / 8;
        match self.filled.iter().max_by_key(|(_, count)| **count) {
            Some((tenant, count)) if *count >= share => Room {
                threads: free,
                except_tenant: Some(tenant.clone()),
            },
            Some((_, count)) => Room {
                threads: free.min(share - count),
                except_tenant: None,
            },
            None => Room {
                threads: share,
                except_tenant: None,
            },
        }
    }

    /// The tenant that was served last, so that the next take can start after it.
    pub(super) fn last_tenant(&self) -> &str {
        &self.last_tenant
    }

    pub(super) fn fill(&mut self, tenant: String) -> Slot {
        *self.filled.entry(tenant.clone()).or_default() += 1;
        self.last_tenant.clone_from(&tenant);
        Slot {
            tenant,
            sender: self.sender.clone(),
        }
    }

    pub(super) async fn one_freed(&mut self) {
        if let Some(tenant) = self.freed.recv().await {
            self.free(&tenant);
        }
    }

    fn free(&mut self, tenant: &str) {
        match self.filled.get_mut(tenant) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.filled.remove(tenant);
            }
        }
    }
}
