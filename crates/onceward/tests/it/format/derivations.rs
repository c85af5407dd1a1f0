//! Hashes that are stored or sent to services. The expected values were computed apart from this
//! crate, in Python, from docs/internals/format.md. If one differs, mend the code and never the value.

use onceward::store::EffectQuery;
use onceward::*;
use serde_json::{Value, json};

struct Keyed(&'static str);

impl Effect for Keyed {
    type Args = Value;
    type Output = String;

    async fn intend(&self, _: &Context) -> Result<Intent<Value>, StepError> {
        let args =
            json!({"order": "P-2041", "cents": 12000.0, "extra": [null, true, false, -1, 0.5]});
        Ok(Intent::new(args).key(self.0))
    }

    async fn perform(&self, _: Value, attempt: &Attempt) -> Result<String, EffectError> {
        Ok(attempt.idempotency_key().to_owned())
    }
}

async fn assert_derived(
    tenant: &str,
    kind: &str,
    key: &'static str,
    key_hash: &str,
    by_generation: [&str; 2],
) {
    let graph = Graph::starting_at(kind).node(kind, EffectStep::new(Keyed(key)));
    let catalog = Catalog::new(Store::memory())
        .agent("agent", graph)
        .by(User::new("customer-1").in_tenant(tenant));
    for idempotency_key in by_generation {
        let mut thread = catalog.start("agent", "Pay").await.unwrap();
        assert_eq!(thread.trace().effect(kind).unwrap().data, idempotency_key);
        let row = catalog
            .effects(EffectQuery::new().thread(thread.id()))
            .await
            .unwrap()
            .items
            .remove(0);
        assert_eq!(
            (&*row.key_hash(), &*row.args_hash),
            (key_hash, "e941d01b8fa434a9eb84d7373ab417c2")
        );
        thread
            .release(row.id, "to raise the generation")
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn keys_are_derived_as_they_always_were() {
    let keys = [
        "2cfee166-35e8-811e-8265-7918c6785a8b",
        "2cfee166-35e8-82a3-be26-5d262a8c0276",
    ];
    assert_derived(
        "default",
        "refund",
        "refund-P-2041",
        "2cfee16635e81b7ae0f4960b89e59543af025e6648f0686e",
        keys,
    )
    .await;
    let keys = [
        "e0860a0b-ce7a-818c-bd15-ebbd9d6ac5ed",
        "e0860a0b-ce7a-8491-b4bf-5c589001ad30",
    ];
    assert_derived(
        "Zürich",
        "card-charge",
        "charge-№1043 🧾",
        "e0860a0bce7abf145ad36e375f009ffff582c269e53a0d9c",
        keys,
    )
    .await;
}

#[test]
fn a_named_thread_has_the_id_that_it_always_had() {
    assert_eq!(
        ThreadId::named("default", "customer-1", "order-1043").to_string(),
        "59937ace-4d43-880b-81d9-ade43ad9ea2a"
    );
}
