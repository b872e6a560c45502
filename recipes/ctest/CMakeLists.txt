cmake_minimum_required(VERSION 3.18)
project(ctest_recipe C)
enable_testing()

add_executable(loopback loopback.c)
target_link_libraries(loopback ibverbs)

# Each test has a private fabric, so `ctest -j` is safe.
find_program(VERBSIM verbsim REQUIRED)
add_test(NAME loopback
         COMMAND ${VERBSIM} run --require-rdma -- $<TARGET_FILE:loopback>)
add_test(NAME loopback_on_connectx_5
         COMMAND ${VERBSIM} run --require-rdma --profile connectx-5 -- $<TARGET_FILE:loopback>)
