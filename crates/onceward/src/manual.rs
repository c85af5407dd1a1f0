//! Compiles and runs the Rust blocks of the manual. It exists only for doctests, since the pages are
//! outside the package.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../../docs/", $path))] mod $name {})*
    };
}

pages! {
    actions: "actions.md",
    agents: "agents.md",
    budgets: "budgets.md",
    crash_test: "crash-test.md",
    from_langgraph: "from-langgraph.md",
    models: "models.md",
    prompts: "prompts.md",
    readme: "../README.md",
    sequences: "sequences.md",
    testing: "testing.md",
    tools: "tools.md",
    tutorial_1: "tutorials/1-first-agent.md",
    tutorial_2: "tutorials/2-tools.md",
    tutorial_3: "tutorials/3-prompts-and-resources.md",
    tutorial_4: "tutorials/4-approval.md",
    tutorial_5: "tutorials/5-own-graph.md",
}
