//! The TypeScript package against this binary. Its tests are in `clients/typescript/test`.

use std::process::Command;

#[test]
#[ignore = "needs Node.js: run scripts/test"]
fn the_packed_package_passes_its_tests() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/typescript");
    let output = Command::new(script)
        .args(["test", env!("CARGO_BIN_EXE_onceward")])
        .output()
        .unwrap();
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(output.status.success(), "{said}");
}
