//! Compiles and runs the Rust blocks of the manual. It exists only for doctests, since the pages are
//! outside the package.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../../docs/", $path))] mod $name {})*
    };
}

pages! {
    actions: "how-to/actions.md",
    agents: "how-to/agents.md",
    budgets: "how-to/budgets.md",
    crash_test: "how-to/crash-test.md",
    from_langgraph: "how-to/from-langgraph.md",
    models: "reference/models.md",
    prompts: "how-to/prompts.md",
    readme: "../README.md",
    sequences: "how-to/sequences.md",
    testing: "how-to/testing.md",
    tools: "reference/tools.md",
    tutorial_1: "tutorials/1-first-agent.md",
    tutorial_2: "tutorials/2-tools.md",
    tutorial_3: "tutorials/3-prompts-and-resources.md",
    tutorial_4: "tutorials/4-approval.md",
    tutorial_5: "tutorials/5-own-graph.md",
}
