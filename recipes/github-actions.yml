# Copy to .github/workflows/rdma.yml, and put your own tests in the last step.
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
      - run: pipx install verbsim
      - run: verbsim doctor
      - run: verbsim run --link ${{ matrix.link }} --require-rdma -- make test
