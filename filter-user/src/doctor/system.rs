//! What holds for every interface: the kernel, privileges, the pins' file system and the policy.

use std::path::Path;

use anyhow::Result;

use super::Finding;
use crate::{
    home::Home,
    host::{self, Framing, KernelVersion, Privileges},
    kernel::{self, Filter, Pins},
    offline,
    policy::Policy,
    text::counted,
};

/// Also returns the policy, if it is valid.
pub fn examine(home: &Home, policy: Option<&Path>) -> (Vec<Finding>, Option<Policy>) {
    let privileges = Privileges::current().unwrap_or_default();
    let (of_policy, policy) = match read_policy(policy) {
        Ok((finding, policy)) => (finding, Some(policy)),
        Err(error) => {
            let finding = Finding::problem("policy", format!("{error:#}"));
            (finding.remedy(format!("mend it until {} passes", check_command(policy))), None)
        }
    };
    let preflight = privileges.may_filter().then(kernel::preflight);
    let mut findings = vec![of_kernel(preflight.as_ref()), of_privileges(privileges), of_policy];
    if matches!(preflight, Some(Ok(()))) {
        findings.extend(policy.as_ref().map(programs));
        findings.push(pins(home, privileges));
    }
    (findings, policy)
}

/// `preflight` is `None` if this process may not ask the kernel for its features.
fn of_kernel(preflight: Option<&Result<()>>) -> Finding {
    const TOPIC: &str = "kernel";
    let upgrade = "upgrade to Linux 6.1 or later";
    let version = match KernelVersion::current() {
        Ok(version) => version,
        Err(error) => return Finding::problem(TOPIC, format!("{error:#}")).remedy(upgrade),
    };
    let detail = match preflight {
        Some(Err(error)) => return Finding::problem(TOPIC, format!("{error:#}")).remedy(upgrade),
        None if !version.is_supported() => {
            let detail =
                format!("Linux {version} is too old, unless newer features were added to it");
            return Finding::warning(TOPIC, detail).remedy("run this with sudo to find out");
        }
        _ if version.has_tcx() => "",
        _ if version.is_supported() => {
            "; it has no TCX, so a tc filter notes the host's own traffic"
        }
        _ => " is older than any that is tested, but has the features that the filter needs",
    };
    Finding::ok(TOPIC, format!("Linux {version}{detail}"))
}

fn of_privileges(privileges: Privileges) -> Finding {
    const TOPIC: &str = "privileges";
    if !privileges.may_filter() {
        Finding::problem(TOPIC, "this process may not load programs, so some checks are left out")
            .remedy("run it with sudo, or with CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN")
    } else if !privileges.may_see_others_sockets() {
        Finding::warning(TOPIC, "the lock-out guard will know SSH sessions only on port 22")
            .remedy("add CAP_SYS_PTRACE")
    } else {
        Finding::ok(TOPIC, "enough to load and attach programs")
    }
}

fn read_policy(file: Option<&Path>) -> Result<(Finding, Policy)> {
    let (source, checked) = offline::load_policy(file)?;
    let rules = counted(checked.policy.rules.len(), "rule", "rules");
    let summary = format!("{}: {rules}, {} mode", source.name, checked.policy.mode);
    let finding = match checked.warnings.len() {
        0 => Finding::ok("policy", summary),
        count => {
            let detail = format!("{summary}, {}", counted(count, "warning", "warnings"));
            Finding::warning("policy", detail)
                .remedy(format!("{} shows what is wrong", check_command(file)))
        }
    };
    Ok((finding, checked.policy))
}

fn check_command(file: Option<&Path>) -> String {
    format!("`floodwall check{}`", file.map(|it| format!(" {}", it.display())).unwrap_or_default())
}

/// Loads a filter that has no pins and no interface, and so ends here.
fn programs(policy: &Policy) -> Finding {
    let loaded = Filter::open(policy.tables, kernel::Options::default()).and_then(|mut filter| {
        filter.load(Framing::Ethernet)?;
        filter.load_stages(u16::MAX)
    });
    match loaded {
        Ok(()) => Finding::ok("programs", "the kernel accepts the filter and its tables"),
        Err(error) => Finding::problem("programs", format!("{error:#}")).remedy(
            "run on the host, since most containers forbid BPF; if memory is short, lower [tables]",
        ),
    }
}

fn pins(home: &Home, privileges: Privileges) -> Finding {
    const TOPIC: &str = "pins";
    let path = home.bpffs.display();
    let mount = format!("on the host, run `mount -t bpf bpf {path}`");
    if !Pins::new(home).is_mounted() {
        return if privileges.may_mount() {
            Finding::ok(TOPIC, format!("the agent will mount a BPF file system on {path}"))
        } else {
            Finding::problem(TOPIC, format!("{path} is no BPF file system")).remedy(mount)
        };
    }
    if host::mount_ends_with_process(&home.bpffs).unwrap_or(false) {
        let detail = "is mounted only in this mount namespace, so the filter will end with it";
        Finding::warning(TOPIC, format!("{path} {detail}")).remedy(mount)
    } else {
        Finding::ok(TOPIC, format!("{path} keeps the filter on while the agent is down"))
    }
}
