//! The fast path and its stages must leave room to grow.

use std::{collections::BTreeMap, fmt::Write, fs};

use aya_obj::{Object, generated::bpf_insn};
use floodwall::{
    host::Framing,
    kernel::{Filter, Options},
};

const OBJECT: &[u8] = aya::include_bytes_aligned!("../../filter-user/bpf/floodwall.o");
const EVERY_STAGE: &str = "total.connections = \"9/s\"\ntotal.handshakes = \"9/s\"";

/// The verifier's steps for each program that this process has open, by its name in the kernel.
fn verifier_steps() -> BTreeMap<String, u32> {
    let id = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        text.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok())
    };
    let own: Vec<u32> =
        fs::read_dir("/proc/self/fdinfo").unwrap().flatten().filter_map(id).collect();
    let mut steps = BTreeMap::new();
    for program in aya::programs::loaded_programs().flatten().filter(|it| own.contains(&it.id())) {
        let most = steps.entry(program.name_as_str().unwrap().to_owned()).or_default();
        *most = program.verified_instruction_count().unwrap().max(*most);
    }
    steps
}

/// The stack of the deepest chain of calls from the function at `start`, as Linux 6.1 counts it.
fn stack(code: &[bpf_insn], start: usize) -> i32 {
    const FRAME_POINTER: u8 = 10;
    let callee = |index: usize| {
        let is_call = code[index].code == 0x85 && code[index].src_reg() == 1;
        is_call.then(|| index.strict_add_signed(code[index].imm as isize + 1))
    };
    let end = (0..code.len()).filter_map(callee).filter(|&it| it > start).min();
    let own = start..end.unwrap_or(code.len());
    let offset = |index: usize| match (code[index], code[index].code & 7) {
        (load, 1) if load.src_reg() == FRAME_POINTER => load.off.into(),
        (store, 2 | 3) if store.dst_reg() == FRAME_POINTER => store.off.into(),
        // The compiler takes an address in two instructions: a copy, and an addition.
        (copy, _) if copy.code == 0xbf && copy.src_reg() == FRAME_POINTER => code[index + 1].imm,
        _ => 0,
    };
    let frame = (-own.clone().map(offset).min().unwrap()).max(1);
    (frame + 31) / 32 * 32 + own.filter_map(callee).map(|it| stack(code, it)).max().unwrap_or(0)
}

mod every_kernel {
    use super::*;

    #[test]
    fn every_program_leaves_room_on_the_stack_and_with_the_verifier() {
        [true, false].into_iter().for_each(check_room);
    }

    fn check_room(defers_tables: bool) {
        let policy =
            rig::policy(&format!("auto.mode = \"enforce\"\n{}", crate::web_rule(EVERY_STAGE)));
        let options = Options { debug: true, defers_tables, ..Options::default() };
        let mut filter = Filter::open(policy.tables, options).unwrap();
        for framing in [Framing::Ethernet, Framing::Ip] {
            filter.load(framing).unwrap();
            filter.load_inside(framing).unwrap();
        }
        filter.publish(&policy, &[]).unwrap();

        let mut object = Object::parse(OBJECT).unwrap();
        object.relocate_calls(&object.functions.keys().map(|key| key.0).collect()).unwrap();
        let (steps, mut table, mut fits) = (verifier_steps(), String::new(), true);
        for (name, program) in BTreeMap::from_iter(&object.programs) {
            let stack = stack(&object.functions[&program.function_key()].instructions, 0);
            // The kernel keeps 15 bytes of a name.
            let steps = steps[&name[..name.len().min(15)]];
            writeln!(table, "{name:20}{stack:4} bytes of stack{steps:8} verifier steps").unwrap();
            fits &= stack <= 384 && steps <= 100_000;
        }
        // Unlike `print!`, this is shown when the test passes.
        std::io::Write::write_all(&mut std::io::stdout(), format!("\n{table}").as_bytes()).unwrap();
        assert!(fits, "a program is past 384 bytes or 100,000 steps");
    }
}
