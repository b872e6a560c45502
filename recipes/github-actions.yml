# Copy to .github/workflows/rdma.yml. Set the variable VERBSIM_GIT_URL to where verbsim's source is,
# and put your own tests in the last step.
name: RDMA tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        link: [ib, roce]
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y libibverbs-dev librdmacm-dev
      - run: cargo install --locked --git "$URL" verbsim
        env:
          URL: ${{ vars.VERBSIM_GIT_URL }}
      - run: verbsim doctor
      - run: verbsim run --link ${{ matrix.link }} --require-rdma -- make test
