//! Programs whose stacks have a known depth, with a different function in each frame.

use std::fs;
use std::process::Command;

use profiler_tests::{Dotnet, DotnetProgram, Interpreter, Jdk, Node, Program, tool};
use tempfile::TempDir;

pub struct Chain {
    folder: TempDir,
    runner: Runner,
}

enum Runner {
    Native(Program),
    Java,
    Node,
    Dotnet(DotnetProgram),
    Python(&'static str),
    Script(Interpreter),
}

/// `level(n)` is a function that calls the next. The last one spins, and `main` prints a line for
/// each thousand calls.
fn levels(depth: u32, level: impl Fn(u32) -> String) -> String {
    (1..depth).rev().map(level).collect()
}

const SPIN: &str =
    "for (long left = 50000; left > 0; left -= 1 + (seed & 1)) seed = seed * 31 + (seed >> 3);";

impl Chain {
    /// With libc's three, a stack has 20 frames.
    pub fn native() -> Self {
        const DEPTH: u32 = 16;
        let function = "__attribute__((noipa)) unsigned";
        let level = |n| {
            format!(
                "{function} f{n}(unsigned seed) {{ return f{}(seed) + 1; }}\n",
                n + 1
            )
        };
        let source = format!(
            "#include <stdio.h>\n{function} f{DEPTH}(unsigned seed) {{ {SPIN} return seed; }}\n{}\
             int main(void) {{ for (unsigned n = 1, seed = 1;; n++) {{\n\
             seed = f1(seed); if (n % 1000 == 0) {{ puts(\"\"); fflush(stdout); }} }} }}\n",
            levels(DEPTH, level)
        );
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("chain.c");
        fs::write(&path, source).unwrap();
        let program = Program::compile("chain", "gcc", &["-O2", path.to_str().unwrap()]);
        Self {
            folder,
            runner: Runner::Native(program),
        }
    }

    /// A stack has 100 frames of Java, above the JVM's own seven.
    pub fn java() -> Self {
        const DEPTH: u32 = 99;
        let level = |n| {
            format!(
                "static int f{n}(int seed) {{ return f{}(seed) + 1; }}\n",
                n + 1
            )
        };
        let source = format!(
            "class Chain {{ static int f{DEPTH}(int seed) {{ {SPIN} return seed; }}\n{}\
             public static void main(String[] none) {{ for (int n = 1, seed = 1;; n++) {{\n\
             seed = f1(seed); if (n % 1000 == 0) System.out.println(); }} }} }}\n",
            levels(DEPTH, level)
        );
        let sources = TempDir::new().unwrap();
        let path = sources.path().join("Chain.java");
        fs::write(&path, source).unwrap();
        Self {
            folder: Jdk::compile([path]),
            runner: Runner::Java,
        }
    }

    /// A stack has 100 frames of JavaScript, above Node's own 22.
    pub fn node() -> Self {
        const DEPTH: u32 = 99;
        let level = |n| {
            format!(
                "function f{n}(seed) {{ return f{}(seed) + 1 | 0; }}\n",
                n + 1
            )
        };
        let spin = "for (let left = 50000; left > 0; left -= 1 + (seed & 1)) \
                    seed = Math.imul(seed, 31) + (seed >> 3) | 0;";
        let source = format!(
            "function f{DEPTH}(seed) {{ {spin} return seed; }}\n{}\
             for (let n = 1, seed = 1;; n++) {{\n\
             seed = f1(seed); if (n % 1000 == 0) require('fs').writeSync(1, '\\n'); }}\n",
            levels(DEPTH, level)
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("chain.js"), source).unwrap();
        Self {
            folder,
            runner: Runner::Node,
        }
    }

    /// A stack has 100 frames of C#, above the 16 of .NET's launcher and runtime.
    pub fn dotnet() -> Self {
        const DEPTH: u32 = 99;
        let method = "[MethodImpl(MethodImplOptions.NoInlining)] static int";
        let level = |n| format!("{method} f{n}(int seed) => f{}(seed) + 1;\n", n + 1);
        let source = format!(
            "using System.Runtime.CompilerServices;\n\
             class Chain {{ {method} f{DEPTH}(int seed) {{ {SPIN} return seed; }}\n{}\
             static void Main() {{ for (int n = 1, seed = 1;; n++) {{\n\
             seed = f1(seed); if (n % 1000 == 0) System.Console.WriteLine(); }} }} }}\n",
            levels(DEPTH, level)
        );
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("Chain.cs");
        fs::write(&path, source).unwrap();
        let program =
            Dotnet(10).compile("Chain", &format!("-debug:portable {}", path.display()), &[]);
        Self {
            folder,
            runner: Runner::Dotnet(program),
        }
    }

    /// A stack has 100 frames of a script. `function` spells one from its name and its body, which
    /// is a call or else `spin`. `main` calls the first for ever.
    fn script(
        runner: Runner,
        function: fn(&str, &str) -> String,
        [start, spin, main]: [&str; 3],
    ) -> Self {
        const DEPTH: u32 = 99;
        let level = |n| function(&format!("f{n}"), &format!("f{}()", n + 1));
        let last = function(&format!("f{DEPTH}"), spin);
        let folder = TempDir::new().unwrap();
        let source = format!("{start}{last}{}{main}\n", levels(DEPTH, level));
        fs::write(folder.path().join("chain"), source).unwrap();
        Self { folder, runner }
    }

    pub fn python(program: &'static str) -> Self {
        let function = |name: &str, body: &str| format!("def {name}():\n    {body}\n");
        let code = [
            "",
            "for n in range(500000): pass",
            "while True: f1(); print(flush=True)",
        ];
        Self::script(Runner::Python(program), function, code)
    }

    pub fn php() -> Self {
        let function = |name: &str, body: &str| format!("function {name}() {{ {body}; }}\n");
        let code = [
            "<?php\n",
            "for ($n = 0; $n < 2000000; $n++)",
            r#"for (;;) { f1(); echo "\n"; }"#,
        ];
        Self::script(Runner::Script(Interpreter::PHP), function, code)
    }

    pub fn ruby() -> Self {
        let function = |name: &str, body: &str| format!("def {name}() {body} end\n");
        let code = [
            "",
            "n = 0; n += 1 while n < 500000",
            "while true do f1(); puts; $stdout.flush end",
        ];
        Self::script(Runner::Script(Interpreter::RUBY), function, code)
    }

    pub fn perl() -> Self {
        let function = |name: &str, body: &str| format!("sub {name} {{ {body} }}\n");
        let code = [
            "",
            "for (1 .. 500000) {}",
            r#"$| = 1; while (1) { f1(); print "\n" }"#,
        ];
        Self::script(Runner::Script(Interpreter::PERL), function, code)
    }

    /// `options` are for the runtime. It is told to inline nothing, so that each frame is a step.
    pub fn command(&self, options: &str) -> Command {
        let whole = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Chain::*";
        let script = |mut interpreter: Command| {
            interpreter.arg("chain").current_dir(&self.folder);
            interpreter
        };
        match &self.runner {
            Runner::Python(program) => script(tool(program)),
            Runner::Script(interpreter) => script(interpreter.command()),
            Runner::Native(program) => program.command(&[]),
            Runner::Java => Jdk::of(17).java(&self.folder, &format!("{whole} {options} Chain")),
            Runner::Dotnet(program) => program.command(&self.folder, ""),
            Runner::Node => {
                let mut node = Node::of(Node::USUAL).command();
                node.args(["--no-turbo-inlining", "--no-maglev-inlining"]);
                node.args(options.split_whitespace())
                    .arg("chain.js")
                    .current_dir(&self.folder);
                node
            }
        }
    }
}
