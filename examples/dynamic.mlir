// An IREE source with a dynamic dimension and a scalar input.
func.func @main(%x: tensor<?x256xf32>, %scale: tensor<f16>) -> (tensor<?x256xf32>, tensor<f16>) {
  %0 = stablehlo.add %x, %x : tensor<?x256xf32>
  %1 = stablehlo.add %scale, %scale : tensor<f16>
  return %0, %1 : tensor<?x256xf32>, tensor<f16>
}
