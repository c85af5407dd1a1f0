//! `[auth]`.

use onceward::User;
use onceward_server::{Auth, Jwt, Oidc};

use crate::Result;
use crate::config::source::Node;

const TOKEN_KEYS: [&str; 4] = ["token", "user", "roles", "tenant"];
const JWT_KEYS: [&str; 10] = [
    "issuer",
    "audience",
    "jwks_url",
    "secret",
    "user_claim",
    "roles_claim",
    "tenant_claim",
    "metadata_claim",
    "allowed_roles",
    "user_prefix",
];
const OIDC_KEYS: [&str; 7] = [
    "issuer",
    "client_id",
    "client_secret",
    "scopes",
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
    if let Some(tenant) = node.optional("tenant", Node::name)? {
        user = user.in_tenant(tenant);
    }
    for role in node.optional("roles", Node::names)?.unwrap_or_default() {
        user = user.role(role);
    }
    Ok(auth.token(node.required("token")?.text()?, user))
}

fn jwt(auth: Auth, node: &Node<'_>) -> Result<Auth> {
    node.not_both("jwks_url", "secret")?;
    let issuer = node.required("issuer")?.text()?;
    let audience = node.required("audience")?.text()?;
    let mut jwt = match (node.get("jwks_url"), node.get("secret")) {
        (Some(url), _) => Jwt::jwks(issuer, audience, url.text()?),
        (None, Some(secret)) => Jwt::secret(issuer, audience, secret.text()?),
        (None, None) => return Err(node.fault("add `jwks_url` or `secret`")),
    };
    if let Some(claim) = node.optional("user_claim", Node::name)? {
        jwt = jwt.user_claim(claim);
    }
    if let Some(claim) = node.optional("roles_claim", Node::name)? {
        jwt = jwt.roles_claim(claim);
    }
    if let Some(claim) = node.optional("tenant_claim", Node::name)? {
        jwt = jwt.tenant_claim(claim);
    }
    if let Some(claim) = node.optional("metadata_claim", Node::name)? {
        jwt = jwt.metadata_claim(claim);
    }
    if let Some(roles) = node.optional("allowed_roles", Node::names)? {
        jwt = jwt.allowed_roles(roles);
    }
    if let Some(prefix) = node.optional("user_prefix", Node::text)? {
        jwt = jwt.user_prefix(prefix);
    }
    Ok(auth.jwt(jwt))
}

fn oidc(auth: Auth, node: &Node<'_>) -> Result<Auth> {
    let text = |key| node.required(key)?.text();
    let mut oidc = Oidc::new(text("issuer")?, text("client_id")?, text("client_secret")?);
    if let Some(claim) = node.optional("user_claim", Node::name)? {
        oidc = oidc.user_claim(claim);
    }
    if let Some(claim) = node.optional("roles_claim", Node::name)? {
        oidc = oidc.roles_claim(claim);
    }
    if let Some(claim) = node.optional("tenant_claim", Node::name)? {
        oidc = oidc.tenant_claim(claim);
    }
    if let Some(scopes) = node.optional("scopes", Node::names)? {
        oidc = oidc.scopes(scopes);
    }
    Ok(auth.oidc(oidc))
}
