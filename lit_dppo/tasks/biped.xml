<mujoco model="sprout">
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1" frictionloss="0.1"/>
    <geom type="capsule" rgba="0.25 0.27 0.3 1"/>
    <motor ctrlrange="-45 45"/>
    <default class="motor">
      <geom type="sphere" size="0.04" mass="0.5" contype="0" conaffinity="0"/>
    </default>
    <default class="thigh">
      <geom fromto="0 0 -0.03 0 0 -0.22" size="0.038" mass="1.3" rgba="0.9 0.9 0.88 1"/>
    </default>
    <default class="shank">
      <geom fromto="0 0 0 0 0 -0.2" size="0.03" mass="0.9"/>
    </default>
    <default class="ankle">
      <geom type="sphere" size="0.025" mass="0.15" contype="0" conaffinity="0"/>
      <motor ctrlrange="-25 25"/>
    </default>
    <default class="foot">
      <geom type="box" pos="0.025 0 -0.032" size="0.085 0.035 0.013" mass="0.35" rgba="0.1 0.1 0.1 1"/>
    </default>
    <default class="upper_arm">
      <geom fromto="0 0 0 0 0 -0.16" size="0.027" mass="0.5" rgba="0.9 0.9 0.88 1"/>
      <motor ctrlrange="-12 12"/>
    </default>
    <default class="forearm">
      <geom fromto="0 0 0 0 0 -0.16" size="0.022" mass="0.3"/>
      <motor ctrlrange="-12 12"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.6">
      <freejoint/>
      <geom fromto="0 -0.05 0.02 0 0.05 0.02" size="0.055" mass="2"/>
      <geom type="box" pos="0 0 0.19" size="0.055 0.095 0.11" mass="5" rgba="0.95 0.55 0.12 1"/>
      <geom type="sphere" pos="0.005 0 0.38" size="0.07" mass="0.8" rgba="0.9 0.9 0.88 1"/>
      <geom fromto="0.058 -0.028 0.39 0.058 0.028 0.39" size="0.02" mass="0.05" rgba="0.1 0.1 0.1 1"/>
      <body name="left_hip" pos="0 0.08 -0.04">
        <joint name="left_hip_yaw" axis="0 0 1" range="-0.8 0.8"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-0.4 0.7"/>
        <geom class="motor"/>
        <body name="left_thigh">
          <joint name="left_hip_pitch" range="-1.8 1"/>
          <geom class="thigh"/>
          <body name="left_shank" pos="0 0 -0.25">
            <joint name="left_knee" range="0 2.3"/>
            <geom class="shank"/>
            <body name="left_foot" pos="0 0 -0.25">
              <joint name="left_ankle_pitch" range="-1 0.7"/>
              <joint name="left_ankle_roll" axis="1 0 0" range="-0.45 0.45"/>
              <geom class="ankle"/>
              <geom name="left_foot" class="foot"/>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip" pos="0 -0.08 -0.04">
        <joint name="right_hip_yaw" axis="0 0 1" range="-0.8 0.8"/>
        <joint name="right_hip_roll" axis="1 0 0" range="-0.7 0.4"/>
        <geom class="motor"/>
        <body name="right_thigh">
          <joint name="right_hip_pitch" range="-1.8 1"/>
          <geom class="thigh"/>
          <body name="right_shank" pos="0 0 -0.25">
            <joint name="right_knee" range="0 2.3"/>
            <geom class="shank"/>
            <body name="right_foot" pos="0 0 -0.25">
              <joint name="right_ankle_pitch" range="-1 0.7"/>
              <joint name="right_ankle_roll" axis="1 0 0" range="-0.45 0.45"/>
              <geom class="ankle"/>
              <geom name="right_foot" class="foot"/>
            </body>
          </body>
        </body>
      </body>
      <body name="left_upper_arm" pos="0 0.13 0.27" euler="0.15 0 0">
        <joint name="left_shoulder" range="-2.5 1.5"/>
        <geom class="upper_arm"/>
        <body name="left_forearm" pos="0 0 -0.18">
          <joint name="left_elbow" range="-2.3 0"/>
          <geom class="forearm"/>
        </body>
      </body>
      <body name="right_upper_arm" pos="0 -0.13 0.27" euler="-0.15 0 0">
        <joint name="right_shoulder" range="-2.5 1.5"/>
        <geom class="upper_arm"/>
        <body name="right_forearm" pos="0 0 -0.18">
          <joint name="right_elbow" range="-2.3 0"/>
          <geom class="forearm"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="left_hip_yaw" joint="left_hip_yaw"/>
    <motor name="left_hip_roll" joint="left_hip_roll"/>
    <motor name="left_hip_pitch" joint="left_hip_pitch"/>
    <motor name="left_knee" joint="left_knee"/>
    <motor name="left_ankle_pitch" joint="left_ankle_pitch" class="ankle"/>
    <motor name="left_ankle_roll" joint="left_ankle_roll" class="ankle"/>
    <motor name="right_hip_yaw" joint="right_hip_yaw"/>
    <motor name="right_hip_roll" joint="right_hip_roll"/>
    <motor name="right_hip_pitch" joint="right_hip_pitch"/>
    <motor name="right_knee" joint="right_knee"/>
    <motor name="right_ankle_pitch" joint="right_ankle_pitch" class="ankle"/>
    <motor name="right_ankle_roll" joint="right_ankle_roll" class="ankle"/>
    <motor name="left_shoulder" joint="left_shoulder" class="upper_arm"/>
    <motor name="left_elbow" joint="left_elbow" class="forearm"/>
    <motor name="right_shoulder" joint="right_shoulder" class="upper_arm"/>
    <motor name="right_elbow" joint="right_elbow" class="forearm"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.566 1 0 0 0  0 0 -0.25 0.55 -0.3 0  0 0 -0.25 0.55 -0.3 0  0.25 -0.9  0.25 -0.9"/>
  </keyframe>
</mujoco>
