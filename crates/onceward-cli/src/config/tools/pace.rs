//! A tool's `concurrency`, `rate` and `background`: when its calls run.

use std::time::Duration;

use onceward::Tool;

use crate::Result;
use crate::config::source::Node;

const LONGEST_PERIOD: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn limited(mut tool: Tool, table: &Node<'_>) -> Result<Tool> {
    if let Some(calls) = table.optional("concurrency", Node::count)? {
        tool = tool.concurrency(calls);
    }
    let Some(rate) = table.get("rate") else {
        return Ok(tool);
    };
    if !rate.is_table() {
        return Err(rate.fault(r#"write a rate as { calls = 10, per = "1s" }"#));
    }
    let calls = rate
        .with_keys(&["calls", "per"])?
        .required("calls")?
        .count()?;
    let per = rate.required("per")?;
    if per.duration()? > LONGEST_PERIOD {
        return Err(per.fault("this must be at most 1d. For a longer period, use a budget"));
    }
    Ok(tool.rate(calls, per.duration()?))
}

pub(super) fn placed(effect: Tool, table: &Node<'_>) -> Result<Tool> {
    Ok(match table.optional("background", Node::flag)? {
        Some(true) => effect.background(),
        _ => effect,
    })
}
