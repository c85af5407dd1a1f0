//! Tokens, issuers, development mode, and mounting.

use std::sync::Arc;
use std::time::SystemTime;

use axum::routing::get;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use onceward::{Store, User};
use onceward_server::{Auth, Jwt, Limits, Server, Webhook};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::*;

const SECRET: &str = "a secret of thirty-two bytes or more";

fn sign(header: Value, secret: &str, changes: Value) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut claims = json!({"iss": "shop", "aud": "onceward", "sub": "cus_1", "exp": now + 3600});
    claims
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let message = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        message.as_bytes(),
    );
    format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))
}

fn token(changes: Value) -> String {
    sign(json!({"alg": "HS256"}), SECRET, changes)
}

fn issuer(name: &str) -> Jwt {
    Jwt::secret(name, "onceward", SECRET)
}

async fn with_auth(auth: Auth) -> Harness {
    Harness::with(|server| server.auth(auth)).await
}

fn bare() -> Server {
    Server::new(Billing::new().catalog(Store::memory()))
}

#[tokio::test]
async fn a_jwt_gives_its_user_tenant_and_allowed_roles() {
    let jwt = issuer("shop")
        .tenant_claim("org")
        .roles_claim("access.roles")
        .allowed_roles(["finance"]);
    let server = with_auth(Auth::new().jwt(jwt)).await;
    let claims = json!({"org": "north", "aud": ["x", "onceward"], "access": {"roles": ["operator", "finance"]}});
    let me = server.get(&token(claims), "/api/v1/me").await.expect(200);
    assert_eq!(
        me,
        json!({"user": "cus_1", "tenant": "north", "roles": ["finance"]})
    );
    server
        .get(&token(json!({})), "/api/v1/me")
        .await
        .problem(401, "unauthenticated");
}

#[tokio::test]
async fn a_bad_token_is_refused() {
    let server = with_auth(auth().jwt(issuer("shop"))).await;
    assert_eq!(
        server
            .get(&token(json!({"roles": ["operator"]})), "/api/v1/me")
            .await
            .json["roles"],
        json!([])
    );
    let claims = [
        json!({"iss": "x"}),
        json!({"aud": "x"}),
        json!({"exp": 1}),
        json!({"exp": null}),
        json!({"nbf": 1e12}),
    ];
    let users = ["", "a\nb", FINANCE].map(|user| json!({"sub": user}));
    let headers = [
        json!({"alg": "none"}),
        json!({"alg": "RS256"}),
        json!({"alg": "HS256", "crit": ["b64"]}),
    ];
    let tokens = (claims.into_iter().chain(users).map(token))
        .chain(headers.map(|header| sign(header, SECRET, json!({}))))
        .chain([
            sign(json!({"alg": "HS256"}), "another", json!({})),
            "customer-".into(),
            "a.b.c".into(),
        ]);
    for token in tokens {
        let reply = server.get(&token, "/api/v1/me").await;
        assert_eq!(
            (reply.status, reply.headers["www-authenticate"].as_bytes()),
            (401, &b"Bearer"[..]),
            "{token}"
        );
    }
}

#[tokio::test]
async fn namesakes_of_two_issuers_share_no_thread_and_have_one_vote() {
    let [shop, staff] = ["shop", "staff"].map(|name| issuer(name).allowed_roles(["finance"]));
    let server = with_auth(auth().jwt(shop).jwt(staff)).await;
    let of = |issuer, user| token(json!({"iss": issuer, "sub": user, "roles": ["finance"]}));
    let start = async |input| {
        server
            .post(
                &of("shop", "7"),
                "/api/v1/threads?wait=60s",
                json!({"input": input}),
            )
            .await
            .json
    };
    let hello = start("hello").await;
    assert_eq!(hello["owner"], "shop|7");
    server
        .get(
            &of("staff", "7"),
            &format!("/api/v1/threads/{}", id(&hello)),
        )
        .await
        .expect(404);

    let (request, yes) = (
        &start("charge 1043 50000").await["requests"][0],
        json!({"approved": true}),
    );
    server
        .answer(&of("staff", "7"), request, yes.clone())
        .await
        .problem(403, "forbidden");
    server
        .answer(FINANCE, request, yes.clone())
        .await
        .expect(200);
    server
        .answer(&of("staff", FINANCE), request, yes.clone())
        .await
        .problem(409, "already_voted");
    assert_eq!(server.billing.bank.requests(), 0);
    server
        .answer(&of("staff", "8"), request, yes)
        .await
        .expect(200);
    assert_eq!(server.billing.paid(), [50_000]);
}

#[tokio::test]
async fn tokens_that_differ_in_sub_and_share_a_stable_claim_are_one_person() {
    let [api, web] = [(); 2].map(|()| issuer("shop").allowed_roles(["finance"]));
    let server = with_auth(auth().jwt(api).jwt(web)).await;
    let of =
        |user, uid| token(json!({"iss": "shop", "sub": user, "uid": uid, "roles": ["finance"]}));
    let input = json!({"input": "charge 1043 50000"});
    let thread = server
        .post(&of("api-7", "7"), "/api/v1/threads?wait=60s", input)
        .await
        .json;
    let request = &thread["requests"][0];
    let approve = async |token: String| {
        server
            .answer(&token, request, json!({"approved": true}))
            .await
    };

    approve(of("web-7", "7")).await.problem(403, "forbidden");
    approve(of("api-8", "8")).await.expect(200);
    approve(of("web-8", "8"))
        .await
        .problem(409, "already_voted");
    assert_eq!(server.billing.bank.requests(), 0);
    approve(of("web-9", "9")).await.expect(200);
    assert_eq!(server.billing.paid(), [50_000]);
}

#[tokio::test]
async fn a_prefix_joins_users_on_purpose_and_reaches_no_other_issuers() {
    let server = with_auth(
        auth()
            .jwt(issuer("shop").user_prefix(""))
            .jwt(issuer("staff")),
    )
    .await;
    assert_eq!(
        server
            .get(&token(json!({"sub": OWNER})), "/api/v1/me")
            .await
            .json["user"],
        OWNER
    );
    server
        .get(&token(json!({"sub": "staff|7"})), "/api/v1/me")
        .await
        .expect(401);
}

#[tokio::test]
#[ignore = "needs PyJWT: run scripts/test"]
async fn published_keys_verify_pyjwts_tokens_and_rotate() {
    let made = python("sign_tokens.py", "").await;
    let (keys, tokens) = (
        made["keys"].as_array().unwrap(),
        made["tokens"].as_array().unwrap(),
    );
    let published = Arc::new(Mutex::new((json!({"keys": keys[1..]}), 0)));
    let (shared, (listener, url)) = (published.clone(), listen().await);
    let jwks = get(async move || {
        shared.lock().1 += 1;
        shared.lock().0.to_string()
    });
    tokio::spawn(async { axum::serve(listener, axum::Router::new().route("/", jwks)).await });
    let server = with_auth(Auth::new().jwt(Jwt::jwks("shop", "onceward", &url))).await;
    let status = async |token: &str| server.get(token, "/api/v1/me").await.status;
    for token in &tokens[1..] {
        assert_eq!(status(token.as_str().unwrap()).await, 200, "{token}");
    }
    assert_eq!(published.lock().1, 1);

    published.lock().0 = json!({"keys": keys[..1]});
    assert_eq!(
        [
            status(tokens[0].as_str().unwrap()).await,
            status(tokens[1].as_str().unwrap()).await
        ],
        [200, 401]
    );
    let confused = sign(
        json!({"alg": "HS256", "kid": keys[0]["kid"]}),
        keys[0]["n"].as_str().unwrap(),
        json!({}),
    );
    published.lock().0 = json!("out of order");
    assert_eq!(
        [
            status(&confused).await,
            status(tokens[0].as_str().unwrap()).await
        ],
        [401, 200]
    );
    let fresh = with_auth(Auth::new().jwt(Jwt::jwks("shop", "onceward", &url))).await;
    fresh
        .get(tokens[0].as_str().unwrap(), "/api/v1/me")
        .await
        .problem(503, "unavailable");
}

#[tokio::test]
async fn dev_serves_only_its_own_host_and_pages() {
    let server = Harness::with(|server| {
        server
            .auth(Auth::dev())
            .cors(["*", "http://localhost:5173"])
    })
    .await;
    for (name, value, status) in [
        ("host", "localhost:8000", 200),
        ("host", "[::1]:8000", 200),
        ("origin", &server.url, 200),
        ("origin", "http://localhost:5173", 200),
        ("host", "127.0.0.1.shop.example", 403),
        ("origin", "https://shop.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
    ] {
        Reply::of(
            server
                .request(NOBODY, "GET", "/api/v1/threads")
                .header(name, value),
        )
        .await
        .expect(status);
    }
    let request = &server.start("charge 1043 500").await["requests"][0];
    server
        .answer(NOBODY, request, json!({"approved": true}))
        .await
        .expect(200);
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn cors_answers_only_the_listed_origins() {
    let server = Harness::with(|server| server.cors(["https://shop.example"])).await;
    for (origin, is_allowed) in [
        ("https://shop.example", true),
        ("https://other.example", false),
    ] {
        for method in ["OPTIONS", "POST"] {
            let request = server
                .request(NOBODY, method, "/api/v1/threads")
                .header("origin", origin);
            let reply = Reply::of(request.header("access-control-request-method", "POST")).await;
            assert_eq!(
                reply.headers.contains_key("access-control-allow-origin"),
                is_allowed
            );
            assert!(
                !reply
                    .headers
                    .contains_key("access-control-allow-credentials")
            );
        }
    }
}

#[tokio::test]
async fn an_application_nests_the_router_behind_its_own_sign_in() {
    let by_cookie = Auth::new().hook(|request| {
        std::future::ready(request.headers.get("cookie").map(|_| User::new("ann")))
    });
    let own = axum::Router::new().fallback(async || "the shop");
    let app = own
        .nest("/shops/{shop}", bare().auth(by_cookie).router().unwrap())
        .merge(bare().router().unwrap());
    let (listener, url) = listen().await;
    tokio::spawn(async { axum::serve(listener, app).await });
    let start = |base| {
        client()
            .post(format!("{url}{base}/api/v1/threads?wait=60s"))
            .body(r#"{"input": "hello"}"#)
    };
    let started = Reply::of(start("/shops/7").header("cookie", "s=1")).await;
    let location = format!("{url}{}", started.headers["location"].to_str().unwrap());
    assert_eq!(
        Reply::of(client().get(location).header("cookie", "s=1"))
            .await
            .expect(200)["owner"],
        "ann"
    );

    let foreign = start("/shops/7")
        .header("cookie", "s=1")
        .header("origin", "https://other.example");
    Reply::of(foreign).await.problem(403, "foreign_origin");
    Reply::of(start("/shops/7")).await.expect(401);
    Reply::of(start("").bearer_auth(OWNER)).await.expect(401);
    assert_eq!(
        Reply::of(client().get(format!("{url}/basket"))).await.text,
        "the shop"
    );
}

#[tokio::test]
async fn a_wrong_setting_stops_start_up_and_shows_no_secret() {
    let twice = Auth::new()
        .token("hunter2", User::new("a"))
        .token("hunter2", User::new("b"));
    for (server, fix) in [
        (bare(), "no auth is configured"),
        (bare().auth(twice), "give each their own"),
        (
            bare().auth(Auth::new().token("", User::new("a"))),
            "is empty",
        ),
        (
            bare().auth(Auth::new().jwt(Jwt::jwks("shop", "x", "hunter2"))),
            "https://",
        ),
        (bare().auth(auth()).default_agent("sales"), "billing"),
        (
            bare().auth(auth()).cors(["https://shop.example/"]),
            "as \"https://shop.example\"",
        ),
        (
            bare().auth(auth()).limits(Limits::new().turns_per_user(0)),
            "turns_per_user",
        ),
        (
            bare()
                .auth(auth())
                .notify(Webhook::new("http://127.0.0.1:1", "hunter2!")),
            "whsec_",
        ),
    ] {
        let described = format!("{server:?}");
        let error = server
            .serve(listen().await.0, async {})
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(fix) && !(described + &error).contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_tokens_holder_cannot_set_the_fields_of_its_metadata_claim() {
    let server = with_auth(Auth::new().jwt(issuer("shop").metadata_claim("shop"))).await;
    let holder = token(json!({"shop": {"plan": "free"}}));
    let metadata = json!({"plan": "gold", "ticket": 7});
    let expected = json!({"plan": "free", "ticket": 7});

    let body = json!({"tool": "send_mail", "args": {}, "metadata": metadata});
    let action = server.submit(&holder, body).await.expect(201);
    assert_eq!(action["metadata"], expected);
    let body = json!({"input": "Hi", "metadata": metadata});
    let thread = server.post(&holder, "/api/v1/threads", body).await;
    assert_eq!(thread.expect(201)["metadata"], expected);

    let odd = server
        .get(&token(json!({"shop": "free"})), "/api/v1/me")
        .await;
    odd.problem(401, "unauthenticated");
}

#[tokio::test]
async fn an_access_token_with_no_audience_is_known_by_its_client() {
    let server = with_auth(Auth::new().jwt(issuer("shop"))).await;
    for (claims, status) in [
        (
            json!({"token_use": "access", "client_id": "onceward", "aud": null}),
            200,
        ),
        (
            json!({"token_use": "access", "client_id": "other", "aud": null}),
            401,
        ),
        (
            json!({"token_use": "access", "client_id": "onceward", "aud": "other"}),
            401,
        ),
        (json!({"client_id": "onceward", "aud": null}), 401),
    ] {
        let reply = server.get(&token(claims.clone()), "/api/v1/me").await;
        assert_eq!(reply.status, status, "{claims}");
    }
}
