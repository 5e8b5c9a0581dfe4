//! Compiles the sampler into a shared library, which the crate then carries as bytes.

#[expect(dead_code, reason = "only the sizes are needed here")]
#[path = "src/layout.rs"]
mod layout;

use std::error::Error;
use std::path::PathBuf;

/// Without the C library as a dependency, it loads beside any version of any of them.
const FLAGS: &str = "-shared -nostdlib -O2 -g0 -std=gnu11 -Wall -Wextra -fvisibility=hidden -fno-builtin -fno-plt \
    -fno-stack-protector -U_FORTIFY_SOURCE -fasynchronous-unwind-tables -Wl,--build-id -Wl,-z,now";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/sampler.c");
    println!("cargo::rerun-if-changed=src/layout.rs");
    let mut compiler =
        cc::Build::new().pic(true).flag_if_supported("-mno-outline-atomics").try_get_compiler()?.to_command();
    compiler.args(FLAGS.split_whitespace()).arg("src/sampler.c").arg("-o");
    compiler.arg(PathBuf::from(std::env::var("OUT_DIR")?).join("sampler.so"));
    compiler.arg(format!("-DSHARED_SIZE={}", size_of::<layout::Shared>()));
    if compiler.status()?.success() {
        Ok(())
    } else {
        Err("the C compiler cannot build src/sampler.c".into())
    }
}
