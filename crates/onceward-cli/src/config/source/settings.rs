//! Which variables hold a plain setting, such as a region. Any other is taken for a secret.

/// A name that holds one of these is a secret's.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CRED"];
/// A name that holds one of these is no setting's, whatever it ends with.
const PRIVATE_WORDS: [&str; 9] = [
    "BEARER", "CARD", "COOKIE", "HOOK", "LICEN", "PRIVATE", "PWD", "SESSION", "SIG",
];
/// The last words of settings' names.
const SETTING_WORDS: &str = "ACCOUNT ADDRESS BRANCH BRAND BUCKET CHANNEL CITY COMPANY COUNTRY CURRENCY \
    DIR DIRECTORY DOMAIN EMAIL ENV ENVIRONMENT FOLDER FROM HOST HOSTNAME ID LABEL LANG LANGUAGE LOCALE \
    LOCATION MARKET MERCHANT MODE MODEL NAME NAMESPACE NUMBER ORG ORGANIZATION OWNER PATH PHONE PREFIX \
    PROJECT QUEUE REGION REPO REPOSITORY ROOT SENDER SHOP SID SITE SLUG STAGE STORE SUBDOMAIN SUBJECT \
    TABLE TEAM TEMPLATE TENANT TIMEZONE TITLE TO TOPIC TYPE TZ VERSION WAREHOUSE WORKSPACE ZONE";

pub(super) fn names_a_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// `field` is the header or the field that the variable is sent in.
pub(super) fn is_setting(name: &str, value: &str, field: &str) -> bool {
    let names = format!("{name} {field}").to_uppercase();
    if names_a_secret(&names) || PRIVATE_WORDS.iter().any(|word| names.contains(word)) {
        return false;
    }
    // A URL may have a password or a token in it.
    if value.contains("://") {
        return false;
    }
    let last_word = name.rsplit('_').next().unwrap_or_default();
    let mut words = SETTING_WORDS.split_whitespace();
    words.any(|word| word.eq_ignore_ascii_case(last_word))
}
