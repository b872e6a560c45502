//! UCX, and Open MPI over it. Both fall back silently, so the byte counters decide.

use verbsim_testkit::{LINKS, Ready, Sandbox};

fn ucx_perftest(program: &str) {
    for link in LINKS {
        for transports in ["rc_verbs,ud_verbs", "ud_verbs"] {
            let server = format!("UCX_TLS={transports} {program} -p $PORT");
            let client = format!("{server} node0 -t tag_bw -s 100000 -n 50 -w 1");
            Sandbox::new().pair(link, &server, Ready::Tcp, &client).success().moved(50 * 100_000);
        }
    }
}

#[test]
fn ucx_of_the_system() {
    ucx_perftest("ucx_perftest");
}

#[test]
#[ignore = "needs VERBSIM_TEST_CONDA"]
fn ucx_of_conda_forge() {
    ucx_perftest(&format!("{}/bin/ucx_perftest", super::conda().display()));
}

#[test]
fn open_mpi_over_ucx() {
    let sandbox = Sandbox::new();
    sandbox.compile_with("mpicc", "verbs/mpi", "");
    let job = "UCX_TLS=rc_verbs,ud_verbs,self mpirun -np 2 --oversubscribe --mca pml ucx \
        --mca osc ucx --mca pml_ucx_devices any --mca pml_ucx_tls any mpi";
    for link in LINKS {
        sandbox.run(link, job).success().stdout_has("rank 1 of 2 is right").moved(9 << 20);
    }
}
