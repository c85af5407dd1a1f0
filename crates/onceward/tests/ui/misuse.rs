//! This must not compile. A marked line has an error with the words after its mark.

use onceward::{Approval, ReactAgent, ToolStep, tool};

#[tool(repeatable)]
async fn greet(#[bind] shop: &str) -> String {
    shop.to_owned()
}

#[tool(effect)]
async fn pay() -> u8 { 1 } //~ return `Result<T, EffectError>`

pub fn unbound(agent: ReactAgent) {
    let _ = agent.tool(greet); //~ write `greet.bind(shop)`
    let _ = ToolStep::new([greet]); //~ write `greet.bind(shop)`
    let _ = greet.approval(Approval::by_owner()); //~ write `greet.bind(shop)`
}
