//! The HTTP API. One table gives both the router and the OpenAPI spec.

mod actions;
mod budgets;
mod bulk;
mod effects;
mod events;
mod openapi;
mod params;
mod requests;
mod status;
mod threads;

use axum::Router;
use axum::http::Method;
use axum::routing::any;

use self::openapi::Route;
use self::params::{ActionWait, Wait};
use crate::app::App;
use crate::problem::Problem;
use crate::wire::{
    Action, Agent, Budget, Effect, EffectDetail, Event, Hold, Me, OfferedTool, Overview, Page,
    Request, Thread,
};

pub(crate) fn routes() -> Router<App> {
    // A route and not a fallback, which would clash with that of an application that merges this router.
    let unknown = Router::new().route("/api/v1/{*unknown}", any(async || Problem::unknown_route()));
    table()
        .into_iter()
        .fold(unknown, |router, route| route.add_to(router))
}

fn table() -> Vec<Route> {
    [
        thread_routes(),
        action_routes(),
        request_routes(),
        effect_routes(),
        status_routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn thread_routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/api/v1/threads", threads::start)
            .about("start_thread", "Open a thread and run its first turn")
            .query::<Wait>()
            .body::<threads::NewThread>()
            .reply::<Thread>(201),
        Route::new(Method::GET, "/api/v1/threads", threads::list)
            .about(
                "list_threads",
                "List your threads, or as an operator the tenant's, newest first",
            )
            .query::<threads::Filter>()
            .reply::<Page<Thread>>(200),
        Route::new(Method::GET, "/api/v1/threads/{id}", threads::read)
            .about("get_thread", "Read a thread")
            .query::<Wait>()
            .reply::<Thread>(200),
        Route::new(Method::DELETE, "/api/v1/threads/{id}", threads::delete).about(
            "delete_thread",
            "Erase a thread, and keep a receipt of each effect",
        ),
        Route::new(Method::POST, "/api/v1/threads/{id}/inputs", threads::send)
            .about("send_input", "Open a thread's next turn")
            .query::<Wait>()
            .body::<threads::NewInput>()
            .reply::<Thread>(200),
        Route::new(Method::GET, "/api/v1/threads/{id}/events", events::read)
            .about("list_events", "Read a thread's events, or follow them live")
            .query::<events::Range>()
            .reply::<Page<Event>>(200)
            .or_stream(),
        Route::new(Method::POST, "/api/v1/threads/{id}/resume", threads::resume)
            .about("resume_thread", "Do now what a worker would do later")
            .query::<Wait>()
            .reply::<Thread>(200),
        Route::new(Method::POST, "/api/v1/threads/{id}/cancel", threads::cancel)
            .about("cancel_thread", "End the turn and close its requests")
            .query::<Wait>()
            .reply::<Thread>(200),
        Route::new(Method::DELETE, "/api/v1/users/{user}", threads::delete_user)
            .about("delete_user", "Erase every thread of a user"),
    ]
}

fn action_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/tools", actions::tools)
            .about("list_tools", "List the tools that can be submitted")
            .reply::<Page<OfferedTool>>(200),
        Route::new(Method::POST, "/api/v1/actions", actions::submit)
            .about(
                "submit_action",
                "Start an action, or read the one that this repeats",
            )
            .query::<Wait>()
            .body::<actions::NewAction>()
            .reply::<Action>(201)
            .or_repeat(),
        Route::new(Method::POST, "/api/v1/actions/propose", actions::propose)
            .about(
                "propose_action",
                "Ask for an action's approval, and start nothing that needs none",
            )
            .body::<actions::NewAction>()
            .reply::<actions::Proposal>(200),
        Route::new(Method::GET, "/api/v1/actions/{id}", actions::read)
            .about("get_action", "Read an action")
            .query::<ActionWait>()
            .reply::<Action>(200),
        Route::new(Method::POST, "/api/v1/actions/{id}/cancel", actions::cancel)
            .about(
                "cancel_action",
                "Close an action's requests, and start no new attempt",
            )
            .query::<Wait>()
            .reply::<Action>(200),
        Route::new(Method::POST, "/api/v1/actions/{id}/retry", actions::retry)
            .about(
                "retry_action",
                "Start anew an action that certainly did not happen",
            )
            .query::<Wait>()
            .reply::<Action>(200),
    ]
}

fn request_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/requests", requests::list)
            .about(
                "list_requests",
                "List the requests that concern you, oldest first",
            )
            .query::<requests::Filter>()
            .reply::<Page<Request>>(200),
        Route::new(Method::GET, "/api/v1/requests/{id}", requests::read)
            .about("get_request", "Read a request")
            .reply::<Request>(200),
        Route::new(
            Method::POST,
            "/api/v1/requests/{id}/answer",
            requests::answer,
        )
        .about("answer_request", "Answer a request")
        .query::<Wait>()
        .body::<requests::NewAnswer>()
        .reply::<Thread>(200),
        Route::new(Method::POST, "/api/v1/requests/answers", bulk::answer)
            .about(
                "answer_requests",
                "Give many requests about effects in doubt the same answer",
            )
            .body::<bulk::NewAnswers>()
            .reply::<Page<bulk::Handled>>(200),
        Route::new(Method::POST, "/api/v1/effects/look-ups", bulk::look_up)
            .about("look_up_effects", "Look many open effects up now")
            .body::<bulk::NewLookUps>()
            .reply::<Page<bulk::Handled>>(200),
    ]
}

fn effect_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/effects", effects::list)
            .about("list_effects", "List effects and receipts, newest first")
            .query::<effects::Filter>()
            .reply::<Page<Effect>>(200),
        Route::new(Method::GET, "/api/v1/alarms", effects::alarms)
            .about(
                "list_alarms",
                "List the effects whose result a report contradicts, or that could not be undone",
            )
            .query::<effects::Filter>()
            .reply::<Page<Effect>>(200),
        Route::new(Method::GET, "/api/v1/effects/{id}", effects::read)
            .about(
                "get_effect",
                "Read an effect with its attempts and look-ups",
            )
            .reply::<EffectDetail>(200),
        Route::new(Method::POST, "/api/v1/effects/{id}/report", effects::report)
            .about("report_effect", "Record the service's word on an effect")
            .query::<Wait>()
            .body::<effects::NewReport>()
            .reply::<EffectDetail>(200),
        Route::new(
            Method::POST,
            "/api/v1/effects/{id}/release",
            effects::release,
        )
        .about("release_effect", "Free the business key of a done effect")
        .body::<effects::Reason>()
        .reply::<EffectDetail>(200),
        Route::new(Method::POST, "/api/v1/effects/{id}/undo", effects::undo)
            .about("undo_effect", "Run the undo of a done effect")
            .query::<Wait>()
            .body::<effects::Reason>()
            .reply::<EffectDetail>(200),
        Route::new(
            Method::POST,
            "/api/v1/effects/{id}/acknowledge",
            effects::acknowledge,
        )
        .about(
            "acknowledge_alarms",
            "Record that an effect's alarms have been dealt with",
        )
        .body::<effects::Reason>()
        .reply::<EffectDetail>(200),
        Route::new(Method::GET, "/api/v1/budgets", budgets::list)
            .about(
                "list_budgets",
                "List the counts of budgets with their use, newest first",
            )
            .query::<budgets::Filter>()
            .reply::<Page<Budget>>(200),
        Route::new(Method::GET, "/api/v1/hold", effects::holds)
            .about("get_hold", "Read whether the tenant's effects are stopped")
            .reply::<Hold>(200),
        Route::new(Method::PUT, "/api/v1/hold", effects::hold)
            .about("hold", "Stop the sending of the tenant's effects")
            .reply::<Hold>(200),
        Route::new(Method::DELETE, "/api/v1/hold", effects::unhold)
            .about("unhold", "Lift the tenant's hold")
            .reply::<Hold>(200),
    ]
}

fn status_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/overview", status::overview)
            .about("get_overview", "Count what needs attention")
            .reply::<Overview>(200),
        Route::new(Method::GET, "/api/v1/agents", status::agents)
            .about(
                "list_agents",
                "List the agents, with their graphs and tools",
            )
            .reply::<Page<Agent>>(200),
        Route::new(Method::GET, "/api/v1/me", status::me)
            .about("get_me", "Read who your token says you are")
            .reply::<Me>(200),
        Route::new(Method::GET, "/api/v1/openapi.json", openapi::read)
            .about("get_openapi", "Read this document")
            .reply::<serde_json::Map<String, serde_json::Value>>(200),
        Route::new(Method::GET, "/health", status::health)
            .about("get_health", "Check that the process is alive")
            .reply::<status::Status>(200)
            .without_token(),
        Route::new(Method::GET, "/ready", status::ready)
            .about(
                "get_ready",
                "Check that the store takes writes and the server is not draining",
            )
            .reply::<status::Status>(200)
            .without_token(),
        Route::new(Method::GET, "/metrics", status::metrics)
            .about(
                "get_metrics",
                "Read the metrics, as a monitor or an operator",
            )
            .text_reply(),
    ]
}
