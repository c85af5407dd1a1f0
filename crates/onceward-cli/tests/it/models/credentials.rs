//! Each host's credentials, from services on loopback that stand for the cloud's own.

use serde_json::json;

use super::{agent_with, check, ok};
use crate::harness::{Answer, Mock, Project, Seen};

const STS_REPLY: &str = "<Credentials><AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
    <SessionToken>session-1</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>";

fn is_model_call(request: &Seen) -> bool {
    request.body.starts_with('{')
}

/// A host, and the service that gives tokens for it. Each token has a higher number than the last.
async fn cloud(lifetime_seconds: u32, refused: &'static str) -> Mock {
    Mock::start(move |request| {
        if is_model_call(request) {
            if request.headers["authorization"] == refused {
                return Answer::json(401, json!({"error": {"message": "Expired."}}));
            }
            return ok();
        }
        if request.target == "/sts" {
            return Answer::with(200, "content-type: text/xml", STS_REPLY);
        }
        let reply = json!({
            "access_token": format!("token-{}", request.repeats + 1),
            "expires_in": lifetime_seconds,
            "AccessKeyId": "ASIA1",
            "SecretAccessKey": "s",
            "Token": "session-1",
        });
        Answer::json(200, reply)
    })
    .await
}

/// `variables` are `NAME=value`, in which `CLOUD` stands for the mock's address.
async fn project(cloud: &Mock, keys: &str, variables: &str) -> Project {
    let keys = format!("name = 'claude'\nbase_url = '{}'\n{keys}", cloud.url);
    let mut project = Project::new(&agent_with(&keys)).await;
    for variable in variables.split_whitespace() {
        let (name, value) = variable.split_once('=').unwrap();
        project = project.variable(name, &value.replace("CLOUD", &cloud.url["http://".len()..]));
    }
    project.write("jwt", "platform-jwt\n");
    let user = json!({"type": "authorized_user", "refresh_token": "r 1", "token_uri": cloud.url});
    project.write("user.json", user.to_string());
    project
}

const AZURE: &str = "host = 'azure'";
const AZURE_APP: &str =
    "AZURE_AUTHORITY_HOST=http://CLOUD AZURE_TENANT_ID=t AZURE_CLIENT_ID=c AZURE_CLIENT_SECRET=a&b";
const BEDROCK: &str = "host = 'bedrock'\nregion = 'eu-west-1'";
const VERTEX: &str = "host = 'vertex'\nproject = 'p'";

#[tokio::test]
async fn each_kind_of_identity_is_exchanged_for_credentials() {
    let signed = "AWS4-HMAC-SHA256 Credential=ASIA1/";
    let workload = AZURE_APP.replace("AZURE_CLIENT_SECRET=a&b", "AZURE_FEDERATED_TOKEN_FILE=jwt");
    let cases = [
        (AZURE, AZURE_APP, "client_secret=a%26b", "Bearer token-1"),
        (
            AZURE,
            &*workload,
            "client_assertion=platform-jwt",
            "Bearer token-1",
        ),
        (
            AZURE,
            "IDENTITY_ENDPOINT=http://CLOUD IDENTITY_HEADER=h",
            r#""x-identity-header": "h""#,
            "Bearer token-1",
        ),
        (
            VERTEX,
            "GOOGLE_APPLICATION_CREDENTIALS=user.json",
            "refresh_token=r+1",
            "Bearer token-1",
        ),
        (
            VERTEX,
            "GCE_METADATA_HOST=CLOUD",
            "service-accounts/default/token",
            "Bearer token-1",
        ),
        (
            BEDROCK,
            "AWS_ENDPOINT_URL_STS=http://CLOUD/sts AWS_ROLE_ARN=r AWS_WEB_IDENTITY_TOKEN_FILE=jwt",
            "WebIdentityToken=platform-jwt",
            signed,
        ),
        (
            BEDROCK,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI=http://CLOUD AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=jwt",
            r#""authorization": "platform-jwt""#,
            signed,
        ),
        (
            BEDROCK,
            "AWS_ACCESS_KEY_ID=ASIA1 AWS_SECRET_ACCESS_KEY=s AWS_SESSION_TOKEN=session-1",
            "/model/claude/",
            signed,
        ),
        (
            BEDROCK,
            "AWS_BEARER_TOKEN_BEDROCK=key-1",
            "/model/claude/",
            "Bearer key-1",
        ),
    ];
    for (keys, variables, asked, proof) in cases {
        let cloud = cloud(3600, "").await;
        let checked = check(&project(&cloud, keys, variables).await).await;
        assert_eq!(checked.code, 0, "{variables}: {checked:?}");
        let seen = cloud.seen("");
        assert!(format!("{:?}", seen[0]).contains(asked), "{seen:?}");
        let headers = &seen.last().unwrap().headers;
        assert!(headers["authorization"].starts_with(proof), "{headers:?}");
        assert_eq!(
            headers.contains_key("x-amz-security-token"),
            proof == signed
        );
    }
}

#[tokio::test]
async fn a_token_is_kept_until_it_expires_or_is_refused() {
    let cases = [
        (3600, "", vec![1, 1]),
        (0, "", vec![1, 2]),
        (3600, "Bearer token-1", vec![1, 2, 2]),
    ];
    for (lifetime, refused, expected) in cases {
        let cloud = cloud(lifetime, refused).await;
        let project = project(&cloud, AZURE, AZURE_APP).await;
        let served = project.serve().await;
        for _ in 0..2 {
            assert_eq!(served.start("Hi").await["answer"], "OK");
        }
        let calls = cloud.seen("POST /anthropic");
        let sent = Vec::from_iter(
            calls
                .iter()
                .map(|call| call.headers["authorization"].clone()),
        );
        let expected = expected
            .iter()
            .map(|number| format!("Bearer token-{number}"));
        assert_eq!(sent, Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn a_command_gives_credentials_or_its_complaint() {
    let cases = [
        ("echo token-9", Ok("Bearer token-9")),
        (r#"echo '{"accessToken": "token-9"}'"#, Ok("Bearer token-9")),
        (
            r#"echo '{"AccessKeyId": "ASIA9", "SecretAccessKey": "s"}'"#,
            Ok("Credential=ASIA9/"),
        ),
        ("echo Please sign in >&2; exit 1", Err("Please sign in")),
        ("echo two words", Err("must print one token")),
    ];
    for (script, expected) in cases {
        let cloud = cloud(3600, "").await;
        let keys = format!("{BEDROCK}\ncredentials_command = ['/bin/sh', 'script']");
        let project = project(&cloud, &keys, "").await;
        project.write("script", script);
        let checked = check(&project).await;
        match expected {
            Ok(proof) => assert!(cloud.seen("POST")[0].headers["authorization"].contains(proof)),
            Err(cause) => assert!(
                checked.stderr.contains(cause) && cloud.seen("").is_empty(),
                "{checked:?}"
            ),
        }
    }
}

#[tokio::test]
async fn a_refused_identity_is_explained_without_its_secret() {
    let cloud = Mock::start(|_| Answer::json(401, json!({"error": "a&b has expired"}))).await;
    let checked = check(&project(&cloud, AZURE, AZURE_APP).await).await;
    assert!(
        checked.stderr.contains("cannot get credentials: HTTP 401"),
        "{checked:?}"
    );
    assert!(
        checked.stderr.contains("[hidden] has expired"),
        "{checked:?}"
    );
}
