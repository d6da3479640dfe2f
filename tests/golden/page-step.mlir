module @jit_train_step attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["fsdp"=2, "tensor"=2]>
  func.func public @main(
      %arg0: tensor<8192x65536xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"fsdp"}, {"tensor"}]>, tf.aliasing_output = 0 : i32} loc("params['w']"),
      %arg1: tensor<32x2048x8192xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"fsdp"}, {}, {}]>} loc("batch"))
      -> (tensor<8192x65536xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"fsdp"}, {"tensor"}]>}) {
    %0 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [2] x [0] : (tensor<32x2048x8192xf32>, tensor<8192x65536xf32>) -> tensor<32x2048x65536xf32> loc("jit(train_step)/jvp(layer)/dot_general")
    %1 = stablehlo.tanh %0 : tensor<32x2048x65536xf32> loc("jit(train_step)/transpose(jvp(layer))/tanh")
    %2 = stablehlo.dot_general %arg1, %1, contracting_dims = [0, 1] x [0, 1] : (tensor<32x2048x8192xf32>, tensor<32x2048x65536xf32>) -> tensor<8192x65536xf32> loc("jit(train_step)/transpose(jvp(layer))/dot_general")
    %3 = stablehlo.subtract %arg0, %2 : tensor<8192x65536xf32> loc("jit(train_step)/sub")
    return %3 : tensor<8192x65536xf32>
  }
}
