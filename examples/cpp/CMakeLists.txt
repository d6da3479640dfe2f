# After `cmake --install build --prefix PREFIX`, configure this with -DCMAKE_PREFIX_PATH=PREFIX.
cmake_minimum_required(VERSION 3.22)
project(why LANGUAGES CXX)

find_package(hbmfit 0.1 REQUIRED)
add_executable(why why.cc)
target_link_libraries(why PRIVATE hbmfit::hbmfit)
