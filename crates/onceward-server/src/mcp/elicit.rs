//! Asks a client to show its user the page of an action that waits.
//!
//! The link signs nobody in, and the client's answer is never read.

use std::time::Duration;

use onceward::action::Action;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, InputRequest, InputRequests, InputRequiredResult,
    ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer};

/// After this, a question that the user has left open is withdrawn.
const TIMEOUT: Duration = Duration::from_hours(1);

/// As a call's result, from protocol 2026-07-28 on. The client then sends its call again, with the state.
pub(super) fn as_result(action: &Action, url: &str) -> InputRequiredResult {
    let request = InputRequest::Elicitation(request(action, url));
    let requests = InputRequests::from([("page".to_owned(), request)]);
    InputRequiredResult::new(Some(requests), Some(action.id().to_string()))
}

/// As a request of its own, for earlier protocols. The call's result does not wait for it.
pub(super) async fn send(peer: &Peer<RoleServer>, action: &Action, url: &str) {
    let request = ServerRequest::ElicitRequest(request(action, url));
    let options = PeerRequestOptions::with_timeout(TIMEOUT);
    if let Ok(sent) = peer.send_request_with_option(request, options).await {
        tokio::spawn(sent.await_response());
    }
}

fn request(action: &Action, url: &str) -> ElicitRequest {
    ElicitRequest::new(ElicitRequestParams::UrlElicitationParams {
        meta: None,
        message: format!(
            "`{}` waits for a person. Open its page in Onceward to see it or decide.",
            action.tool()
        ),
        url: url.to_owned(),
        elicitation_id: action.id().to_string(),
    })
}
