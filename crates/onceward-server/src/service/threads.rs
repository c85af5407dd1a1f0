//! Reading, resuming, cancelling and deleting threads.

use onceward::store::{Page, ThreadQuery, ThreadRow};
use onceward::{Thread, ThreadId};

use super::{Caller, Result, View, forbidden};
use crate::problem::Problem;

impl Caller {
    pub(crate) fn owns(&self, thread: &Thread) -> bool {
        thread.opened().owner == self.user.id()
    }

    /// Whether the caller may resume, cancel and delete the thread.
    pub(crate) fn may_manage(&self, thread: &Thread) -> bool {
        self.owns(thread) || self.is_operator()
    }

    /// Whether one of the thread's requests, open or not, names one of the caller's roles.
    pub(super) fn is_asked_by(&self, thread: &Thread) -> bool {
        thread
            .privacy()
            .roles()
            .any(|role| self.user.has_role(role))
    }

    /// A thread of the caller's own, one that has asked one of their roles, or for an operator any of the
    /// tenant. Show its content through [`view`](Self::view).
    pub(crate) async fn thread(&self, id: ThreadId) -> Result<Thread> {
        let thread = self.reading(self.catalog.thread(id)).await?;
        if self.may_see(&thread) {
            Ok(thread)
        } else {
            Err(Problem::not_found("thread"))
        }
    }

    pub(super) fn may_see(&self, thread: &Thread) -> bool {
        self.may_manage(thread) || self.is_asked_by(thread)
    }

    /// The thread as this process last saw it, for a write. The store checks the write, and only then is
    /// anything of the thread shown.
    pub(super) fn cached(&self, id: ThreadId) -> Option<Thread> {
        self.catalog
            .cached_thread(id)
            .filter(|thread| self.may_see(thread))
    }

    /// The id that the caller's thread of this name has, or would have.
    pub(crate) fn thread_named(&self, name: &str) -> ThreadId {
        ThreadId::named(self.user.tenant(), self.user.id(), name)
    }

    /// What the caller may see of a thread's content.
    pub(crate) fn view(&self, thread: &Thread) -> View {
        View::new(
            thread,
            self.is_operator() || !self.owns(thread) && self.is_asked_by(thread),
        )
    }

    /// The caller's own threads, or for an operator the tenant's. Give the owner here, not in the query.
    pub(crate) async fn threads(
        &self,
        owner: Option<&str>,
        query: ThreadQuery,
    ) -> Result<Page<ThreadRow>> {
        let wanted = if self.is_operator() {
            owner
        } else {
            Some(self.user.id())
        };
        let query = match wanted {
            Some(owner) => query.owner(owner),
            None => query,
        };
        let mut page = self.reading(self.catalog.threads(query)).await?;
        if owner.is_some() && owner != wanted {
            page.items.clear();
            page.next = None;
        }
        Ok(page)
    }

    pub(crate) async fn resume(&self, id: ThreadId) -> Result<Thread> {
        let mut thread = self.managed(id).await?;
        thread.resume().await?;
        Ok(thread)
    }

    pub(crate) async fn cancel(&self, id: ThreadId) -> Result<Thread> {
        let mut thread = self.managed(id).await?;
        thread.cancel().await?;
        Ok(thread)
    }

    pub(crate) async fn delete(&self, id: ThreadId) -> Result<()> {
        self.managed(id).await?;
        Ok(self.catalog.delete(id).await?)
    }

    /// Erases every thread of the caller, or for an operator of any user of the tenant.
    pub(crate) async fn delete_user(&self, user: &str) -> Result<u64> {
        if user.contains(char::is_control) || user != self.user.id() && !self.is_operator() {
            return Err(Problem::not_found("user"));
        }
        Ok(self.catalog.delete_user(self.user.tenant(), user).await?)
    }

    async fn managed(&self, id: ThreadId) -> Result<Thread> {
        let thread = self.thread(id).await?;
        if self.may_manage(&thread) {
            Ok(thread)
        } else {
            Err(forbidden(
                "only the thread's owner or an operator may do this",
            ))
        }
    }
}
