//! Files from a real debuginfod server.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use perfpipe_symbols::{Debuginfod, Missing, Problem, Search};
use perfpipe_tests::needs;

use crate::workshop::{Workshop, assert_whole, has};

const URL: &str = "http://127.0.0.1:8002";
const IS_INSIDE: &str = "PERFPIPE_TEST_IS_INSIDE";

/// Runs the calling test again through `wrapper`, with no variables but `PATH` and those that it sets.
/// Gives true in that second run.
fn is_inside(wrapper: &[&str]) -> bool {
    if env::var_os(IS_INSIDE).is_some() {
        return true;
    }
    let mut again = Command::new(wrapper[0]);
    again
        .args(&wrapper[1..])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()]);
    again.env_clear().env(IS_INSIDE, "1").env("PATH", env::var_os("PATH").unwrap());
    let output = again.output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{output:?}"
    );
    false
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn programs_and_debug_files_are_fetched_and_then_cached() {
    // The server listens on every interface, so it gets a network that has only loopback.
    let alone = ["unshare", "--map-root-user", "--net", "sh", "-ec", "ip link set lo up; exec \"$@\"", "sh"];
    let works =
        Command::new(alone[0]).args(&alone[1..]).arg("true").output().is_ok_and(|run| run.status.success());
    if !has(&["debuginfod", "debuginfod-find", "dwz"])
        || !needs::holds(works, "`ip`, and the right to make a network namespace")
        || !is_inside(&alone)
    {
        return;
    }
    let shop = Workshop::with_app("-g");
    let (id, addresses) = (shop.build_id("app"), shop.addresses("app"));
    shop.run(
        "mkdir served; cp app twin; dwz -m served/common -M /common app twin
         objcopy --only-keep-debug app served/app.debug; strip app; mv app served",
    );
    let search = |cache: &str| Search {
        debuginfod: Some(Debuginfod::new(URL.into(), shop.path(cache))),
        ..shop.search()
    };
    assert!(Debuginfod::from_environment().is_none());

    let mut server = Command::new("debuginfod");
    server.args(["-F", "-d", ":memory:", "-p", "8002"]).arg(shop.path("served"));
    let server = Server(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    // The client remembers a miss, so each try while the server scans has a cache of its own.
    let is_complete = |cache: &String| {
        thread::sleep(Duration::from_millis(50));
        let Ok(image) = search(cache).image(b"/app", Some(id)) else { return false };
        crate::workshop::frames(&image, &addresses);
        image.has_debug_info() && image.problems().is_empty()
    };
    let cache = (0..1200).map(|attempt| format!("cache{attempt}")).find(is_complete).unwrap();

    let unknown = Workshop::with_app("-O1 -fno-ident");
    let image =
        Search { debuginfod: search(&cache).debuginfod, ..unknown.search() }.image(b"/app", None).unwrap();
    assert_eq!((image.has_debug_info(), image.problems()), (false, vec![]));

    drop(server);
    assert_whole(&search(&cache).image(b"/app", Some(id)).unwrap(), &addresses, "from the cache");
    assert_eq!(shop.search().image(b"/app", Some(id)).unwrap_err(), Missing::NotFound);
    let image = search("empty").image(b"/served/app", Some(id)).unwrap();
    assert!(!image.has_debug_info());
    assert!(matches!(image.problems()[..], [Problem::DebuginfodFailed(_)]), "{:?}", image.problems());
}

#[test]
fn a_missing_client_is_reported() {
    if !is_inside(&["env", "PATH=/nowhere", &format!("DEBUGINFOD_URLS={URL}"), "HOME=/nowhere"]) {
        return;
    }
    let search = Search { debuginfod: Debuginfod::from_environment(), ..Search::default() };
    let id = perfpipe_common::BuildId::new(b"unknown");
    assert_eq!(search.image(b"/nowhere/app", Some(id)).unwrap_err(), Missing::NotFound);
    assert_eq!(search.debuginfod.unwrap().failure(), Some(&Problem::NoDebuginfodClient));
}
