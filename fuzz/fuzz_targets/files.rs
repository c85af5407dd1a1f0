//! A file that a user gives to a command. It is read as test cases, and as an API's description.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward::testing::Case;
use onceward_cli::import_text;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

fuzz_target!(|text: &str| {
    if let Err(error) = Case::parse("cases.yaml", text) {
        assert!(error.to_string().starts_with("cases.yaml"), "{error}");
    }
    onceward_fuzz::block_on(import_text(text)).expect("start-up takes what an import wrote");
});
