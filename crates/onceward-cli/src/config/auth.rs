//! `[auth]`.

use onceward::User;
use onceward_server::{Auth, Jwt, Oidc};

use crate::Result;
use crate::config::source::Node;

const TOKEN_KEYS: [&str; 4] = ["token", "user", "roles", "tenant"];
const JWT_KEYS: [&str; 9] = [
    "issuer",
    "audience",
    "jwks_url",
    "secret",
    "user_claim",
    "roles_claim",
    "tenant_claim",
    "allowed_roles",
    "user_prefix",
];
const OIDC_KEYS: [&str; 6] = [
    "issuer",
    "client_id",
    "client_secret",
    "user_claim",
    "roles_claim",
    "tenant_claim",
];

type Add = fn(Auth, &Node<'_>) -> Result<Auth>;

/// Each table that lets someone in, with the function that reads it. This reads no variable.
pub(super) fn tables<'f>(root: &Node<'f>) -> Result<Vec<(Node<'f>, Add)>> {
    let Some(auth) = root.get("auth") else {
        return Ok(Vec::new());
    };
    auth.with_keys(&["tokens", "jwt", "oidc"])?;
    let kinds: [(Vec<Node<'f>>, &[&str], Add); 3] = [
        (auth.items_of("tokens")?, &TOKEN_KEYS, token),
        (auth.items_of("jwt")?, &JWT_KEYS, jwt),
        (auth.get("oidc").into_iter().collect(), &OIDC_KEYS, oidc),
    ];
    let mut tables = Vec::new();
    for (nodes, keys, add) in kinds {
        for node in nodes {
            tables.push((node.with_keys(keys)?.clone(), add));
        }
    }
    Ok(tables)
}

fn token(auth: Auth, node: &Node<'_>) -> Result<Auth> {
    let mut user = User::new(node.required("user")?.name()?);
    user = node
        .optional("tenant", Node::name)?
        .into_iter()
        .fold(user, User::in_tenant);
    user = node
        .optional("roles", Node::names)?
        .into_iter()
        .flatten()
        .fold(user, User::role);
    Ok(auth.token(node.required("token")?.text()?, user))
}

fn jwt(auth: Auth, node: &Node<'_>) -> Result<Auth> {
    node.not_both("jwks_url", "secret")?;
    let (issuer, audience) = (
        node.required("issuer")?.text()?,
        node.required("audience")?.text()?,
    );
    let mut jwt = match (node.get("jwks_url"), node.get("secret")) {
        (Some(url), _) => Jwt::jwks(issuer, audience, url.text()?),
        (None, Some(secret)) => Jwt::secret(issuer, audience, secret.text()?),
        (None, None) => return Err(node.fault("add `jwks_url` or `secret`")),
    };
    jwt = node
        .optional("user_claim", Node::name)?
        .into_iter()
        .fold(jwt, Jwt::user_claim);
    jwt = node
        .optional("roles_claim", Node::name)?
        .into_iter()
        .fold(jwt, Jwt::roles_claim);
    jwt = node
        .optional("tenant_claim", Node::name)?
        .into_iter()
        .fold(jwt, Jwt::tenant_claim);
    jwt = node
        .optional("allowed_roles", Node::names)?
        .into_iter()
        .fold(jwt, Jwt::allowed_roles);
    Ok(auth.jwt(
        node.optional("user_prefix", Node::text)?
            .into_iter()
            .fold(jwt, Jwt::user_prefix),
    ))
}

fn oidc(auth: Auth, node: &Node<'_>) -> Result<Auth> {
    let text = |key| node.required(key)?.text();
    let mut oidc = Oidc::new(text("issuer")?, text("client_id")?, text("client_secret")?);
    oidc = node
        .optional("user_claim", Node::name)?
        .into_iter()
        .fold(oidc, Oidc::user_claim);
    oidc = node
        .optional("roles_claim", Node::name)?
        .into_iter()
        .fold(oidc, Oidc::roles_claim);
    Ok(auth.oidc(
        node.optional("tenant_claim", Node::name)?
            .into_iter()
            .fold(oidc, Oidc::tenant_claim),
    ))
}
