//! Tests of real lists and captures report as ignored where that data is absent.

use std::path::Path;

fn main() {
    let data = Path::new("../../shared/data");
    println!("cargo::rustc-check-cfg=cfg(real_data)");
    println!("cargo::rerun-if-changed={}", data.display());
    if data.is_dir() {
        println!("cargo::rustc-cfg=real_data");
    }
}
